"""What users stored in format 1 opens whole. The fixtures stay as they are: a later format gets its own."""

import contextlib
import json
import sqlite3
import tarfile
import tomllib
from dataclasses import asdict

import pytest
import yaml

import chisel
from chisel import config, project
from chisel.dashboard import pages
from chisel.dashboard.run_index import RunIndex
from chisel.model.job import JobHandle
from chisel.model.request import Request
from chisel.remote import targets
from chisel.report import html, run_files
from chisel.report.html import timeline
from chisel.store import runs
from support.desk import Caller, Desk
from support.interface import FORMAT_1
from support.operator import audit

KINDS = ["profile", "profile", "analyze", "run", "bench", "optimize"]


def assert_kept(stored, loaded, path=""):
    """Later versions may add keys."""
    if isinstance(stored, dict):
        for key in stored.keys() - {"directory", "path"}:  # those follow the folder
            assert_kept(stored[key], loaded[key], f"{path}.{key}")
    elif isinstance(stored, list):
        for one, other in zip(stored, loaded, strict=True):
            assert_kept(one, other, path)
    else:
        assert loaded == stored, path


@pytest.fixture
def directories(laptop):
    with tarfile.open(FORMAT_1 / "runs.tar.xz") as archive:
        archive.extractall(laptop.project, filter="data")
    return runs.directories(laptop.project / "chisel-results")[::-1]


def test_each_run_opens_with_every_value(directories):
    assert [chisel.load_run(directory).kind for directory in directories] == KINDS
    for directory in directories:
        run = chisel.load_run(directory)
        assert_kept(json.loads((directory / "run.json").read_text()), run.to_json())
        assert not run.request or Request.from_json(run.request).to_json().keys() >= run.request.keys() - {"directory"}
        assert not run.job or JobHandle.from_json(run.job).host == run.host
        assert (run_files.packed_timeline(run) is not None) == (run.kind == "profile")
        assert run.run_id in html.render(run, run_files.packed_timeline(run))


def test_a_timeline_that_is_only_in_the_report_outlasts_it_once_the_run_is_saved_again(directories, laptop):
    run = chisel.load_run(directories[0])
    packed, index = run_files.packed_timeline(run), RunIndex(run.directory.parent)
    assert packed["lanes"] and not (run.directory / runs.TIMELINE).exists()
    assert timeline.recover(pages.report(index, index.run(run.run_id))) == packed
    run_files.save(run)
    (run.directory / runs.REPORT).unlink()
    assert "transpose" in laptop.chisel("show", run.directory).stdout
    assert timeline.recover((run.directory / runs.REPORT).read_text("utf-8")) == packed


def test_the_commands_read_them(directories, laptop):
    assert [run["kind"] for run in laptop.json("history")["runs"]][::-1] == KINDS
    assert "transpose" in laptop.chisel("show", directories[0]).stdout
    assert "x faster" in laptop.chisel("diff", *directories[:2]).stdout
    assert laptop.json("history", "k.py", "--best", "best.py")["boards"]
    assert "PAUSE" in (laptop.project / "best.py").read_text()


def test_every_setting_of_the_config_file_is_kept(monkeypatch):
    monkeypatch.setenv("CHISEL_CONFIG", str(FORMAT_1 / "config.toml"))
    stored = tomllib.loads((FORMAT_1 / "config.toml").read_text())
    assert config.load().default_host == stored["defaults"]["host"]
    assert_kept(stored["digitalocean"], asdict(config.load_cloud()))
    assert_kept(stored["chisel"], asdict(config.load_login()))
    for name, table in stored["hosts"].items():
        assert_kept(table, asdict(targets.host(name)))


def test_every_setting_of_a_project_is_kept():
    assert_kept(yaml.safe_load((FORMAT_1 / "chisel.yaml").read_text()), project.find(FORMAT_1).settings)


def test_a_brokers_users_keep_their_tokens_credit_and_leases(cloud, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "broker.db")) as database:
        database.executescript((FORMAT_1 / "broker.sql").read_text())
    with contextlib.closing(Desk(cloud, f"sqlite:///{tmp_path / 'broker.db'}")) as desk:
        ended, live = audit(desk.database)
        assert (ended.state, live.state) == ("ended", "ready") and ended.charged > 0
        desk.database.now = lambda: live.usable_at  # or the time since would be charged
        assert Caller(desk, "chisel_" + "1" * 64).balance == 10_000_000 - ended.charged - live.charged
