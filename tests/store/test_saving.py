"""A run's result is stored before anything is rendered, and no rendered file is the only copy of any data."""

import errno
import json
import os
from dataclasses import replace

import pytest

from chisel import disk
from chisel.errors import InputError
from chisel.profilers import read as readers
from chisel.report import html, perfetto, run_files
from chisel.report.html import timeline
from chisel.store import runs
from support.pictured import make_run


def fill_disk_for(monkeypatch, *names):
    write = disk.write_atomically

    def refusing(path, data, **options):
        if path.name in names:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(path, data, **options)

    monkeypatch.setattr(disk, "write_atomically", refusing)


def test_the_data_is_on_the_disk_before_anything_is_rendered(tmp_path, monkeypatch):
    run, written = make_run(tmp_path), []
    monkeypatch.setattr(
        disk, "write_atomically", lambda path, data, durable=False: written.append((path.name, durable))
    )
    run_files.save(run)
    assert written == [("run.json", True), (runs.TIMELINE, True), (runs.TRACE, False), (runs.REPORT, False)]


@pytest.mark.parametrize(
    ("module", "function", "name"),
    [(html, "render", runs.REPORT), (perfetto, "export", runs.TRACE), (timeline, "pack", runs.TIMELINE)],
)
def test_a_fault_in_rendering_is_a_warning_of_a_saved_run(tmp_path, monkeypatch, module, function, name):
    run = make_run(tmp_path)
    monkeypatch.setattr(module, function, lambda *_: 1 / 0)
    run_files.save(run)
    loaded = runs.load(run.directory)
    assert (loaded.status, loaded.kernels, loaded.warnings) == ("ok", run.kernels, run.warnings)
    assert run.warnings[-1].startswith(f"{name} could not be written: ZeroDivisionError")


@pytest.mark.parametrize("name", [runs.TIMELINE, runs.TRACE, runs.REPORT])
def test_a_full_disk_costs_only_the_file_that_did_not_fit_and_is_said_once(tmp_path, monkeypatch, name):
    run = make_run(tmp_path)
    fill_disk_for(monkeypatch, name)
    run_files.save(run)
    run_files.save(runs.load(run.directory))
    (warning,) = runs.load(run.directory).warnings[1:]
    assert warning.startswith(f"{name} could not be written: No space left on device.")
    assert {runs.TIMELINE, runs.TRACE, runs.REPORT} - set(os.listdir(run.directory)) == {name}


def test_a_warning_reaches_the_run_whose_copy_was_saved(tmp_path, monkeypatch):
    run = make_run(tmp_path)
    fill_disk_for(monkeypatch, runs.REPORT)
    run_files.save(replace(run, job=None))
    assert "report.html could not be written" in run.warnings[-1]


def test_a_result_that_cannot_be_stored_is_raised_so_that_the_target_keeps_the_job(tmp_path, monkeypatch):
    fill_disk_for(monkeypatch, "run.json")
    with pytest.raises(OSError, match="No space"):
        run_files.save(make_run(tmp_path))


def test_show_writes_a_failed_or_deleted_report_again(laptop, monkeypatch):
    run = make_run(laptop.project / "chisel-results")
    report = run.directory / runs.REPORT
    with monkeypatch.context() as full:
        fill_disk_for(full, runs.REPORT)
        run_files.save(run)
    assert laptop.json("show")["warnings"] == runs.load(run.directory).warnings == run.warnings[:1]
    page = report.read_text("utf-8")
    assert timeline.recover(page) == json.loads((run.directory / runs.TIMELINE).read_text())
    assert "could not be written" not in page
    report.unlink()
    laptop.chisel("show")
    assert report.read_text("utf-8") == page


@pytest.mark.parametrize("content", ["", "[1]", "[" * 100_000], ids=["empty", "list", "nested"])
def test_a_damaged_timeline_is_replaced_by_the_reports_copy(tmp_path, content):
    run = make_run(tmp_path)
    run_files.save(run)
    path = run.directory / runs.TIMELINE
    whole = path.read_text()
    path.write_text(content)
    run_files.save(runs.load(run.directory))
    assert path.read_text() == whole


def test_the_packed_timeline_is_not_taken_for_a_profilers_report(tmp_path):
    run = make_run(tmp_path / "results", steps=5000)
    run_files.save(run)
    (run.directory / runs.TRACE).unlink()
    with pytest.raises(InputError, match="no report was found"):
        readers.read_all([run.directory])
