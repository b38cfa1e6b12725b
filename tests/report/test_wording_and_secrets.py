"""What the page and the terminal say, and what they keep to themselves."""

import re
import tarfile
from dataclasses import replace

import pytest
from click.testing import CliRunner

import chisel
from chisel.analysis.compare.runs import compare
from chisel.cli import commands
from chisel.dashboard import listing
from chisel.dashboard.run_index import RunIndex
from chisel.model import redact, units
from chisel.model.bench import Bench, Case, Speedup, Timing
from chisel.model.message import Message
from chisel.model.profile import Kernel
from chisel.model.run import Profile, Run
from chisel.model.status import Failure, as_warning
from chisel.pipeline import failures
from chisel.profilers import automatic
from chisel.profilers.rocprofv3 import steps as rocprofv3
from chisel.report import html, markdown, sections, terminal
from chisel.report.blocks import Cell, Section, Table, Text
from chisel.report.html import redact_command
from chisel.report.sections import comparison, verdict
from support import NVIDIA
from support.pictured import make_run

SAID = "error: hunter2"
STEP = {"name": "nsys", "kind": "program", "exit_code": 1, "tail": SAID}


def words(page):
    return " ".join(re.sub(r"<[^>]*>", " ", page).split())


@pytest.mark.parametrize(
    "failure",
    [
        failures.of_program(STEP, 1, SAID),
        failures.of_program(STEP, 139, "No module named 'hunter2'"),
        failures.of_profiler(STEP),
        failures.of_profiler({**STEP, "kind": "export"}),
        *(
            failures.of_preparation({**STEP, "name": kind, "kind": kind}, SAID, None)[1]
            for kind in ("environment", "setup", "init", "build")
        ),
        rocprofv3.explain(f"rocprofv3: {SAID}", [], None),
        Failure(automatic.remarks(STEP, [], {}, None, Profile())[0], ""),
    ],
)
def test_a_page_quotes_no_log(tmp_path, failure):
    run = replace(make_run(tmp_path), error=failure, warnings=[as_warning(failure)])
    page = html.render(run)
    assert ("hunter2" in failure.message, "hunter2" in page, failure.message[:15] in page) == (True, False, True)
    failures.mask_values(run, {"TOK": "hunter2"})
    assert "hunter2" not in str(run.to_json())


@pytest.mark.parametrize(
    ("value", "said", "shown"),
    [
        ("code", "bad code", "bad $V"),
        ("1", "line 1", "line 1"),
        ("first\n  second\n", "first\n  second", "$V"),
        ("hunter2" * 60, "bad " + "hunter2" * 60, "bad $V [...]"),
    ],
)
def test_a_value_is_masked_in_the_quotation_alone(value, said, shown):
    message = failures.of_program(STEP, 1, said).message
    assert redact.masked(message, {"V": value}) == f"The program exited with code 1. {shown}"


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("run --env=K=v x", "run --env=K=... x"),
        ("run -eK=v -DKEY=v x", "run -eK=... -DKEY=... x"),
        ('env "X=a b" x', 'env "X=..." x'),
        ("A=$(echo $(echo v) ')' w) x", "A=... x"),
        ('A="$(echo "v w")" x', "A=... x"),
        ("A=`echo v` B=${C:-v w} C=(v w) D=v\\ w E=$'v\\' w';x", "A=... B=... C=... D=... E=...;x"),
        ("A='v w", "A=..."),
        ("nvcc -arch=sm_90 --size=3 'a b'", "nvcc -arch=sm_90 --size=3 'a b'"),
    ],
)
def test_a_command_loses_whole_values(command, shown):
    assert redact_command.command(command) == shown


def test_page_terminal_and_lists_all_leave_out_autotuning(tmp_path, capsys):
    with tarfile.open(NVIDIA / "diagnosis.tar.xz") as archive:
        (member,) = (one for one in archive if one.name.endswith("triton_autotune/nsys.sqlite"))
        (tmp_path / "t.sqlite").write_bytes(archive.extractfile(member).read())
    run = chisel.analyze(tmp_path / "t.sqlite", output_dir=tmp_path / "runs")
    product = next(kernel for kernel in run.kernels if kernel.name == "product")
    product.compute_pct, product.counters = 11.1, {"compute_pct": 77.7}
    total = units.duration(sum(kernel.steady_total_ns or 0 for kernel in run.kernels))
    terminal.print_run(run, 10)
    terminal.print_history([run])
    printed, page = words(capsys.readouterr().out), words(html.render(run))
    row = re.search(rf"product 50 {units.duration(product.steady_total_ns)} \S+ \S+ \w+", printed)[0]
    assert product.launches > 2000 and "in 53 launches" in page
    assert row in page and "77.7%" in printed and "11.1%" not in page
    assert f"Steady kernel time {total}" in page and f"analyze {total}" in printed
    assert total in listing.page(RunIndex(tmp_path / "runs"))


def test_the_demo_is_named_after_its_source(tmp_path):
    CliRunner().invoke(commands, ["demo", "-o", str(tmp_path)])
    listed = CliRunner().invoke(commands, ["history", "transpose.cu", "-o", str(tmp_path)]).stdout
    assert re.findall(r"  (\S+ \(.*\))", listed) == ["transpose.cu (after the fix)", "transpose.cu (before the fix)"]
    page = html.render(chisel.load_run(output_dir=tmp_path))
    assert "<h1>transpose.cu (after the fix)" in page
    assert "<code>chisel profile -f transpose.cu</code>" in page


@pytest.mark.parametrize("counted", [None, 1])
def test_only_counted_kernels_have_metrics_and_no_device_facts(tmp_path, capsys, counted):
    kernel = Kernel("add", 1, 10, counted_launches=counted, metrics={"Scratch_Size": 0, "Cu_Count": 304})
    run = replace(make_run(tmp_path), kernels=[kernel])
    terminal.print_run(run, 10)
    for shown in (capsys.readouterr().out, html.render(run)):
        assert ("Scratch_Size" in shown, "Cu_Count" in shown) == (bool(counted), False)


def test_a_benchmark_without_a_verdict_is_summed_up_without_quoting_its_output(tmp_path):
    error = Failure(Message("The reference, or its inputs, raised KeyError.", quote="'secret'", joiner=": "), "Fix.")
    run = Run(run_id="r", directory=tmp_path, kind="verify", started_at="", status="program_failed", error=error)
    summary = markdown.of_verdict(run)
    assert summary == "### No verdict: program_failed\n\n**The reference, or its inputs, raised KeyError.**\n"


def test_every_printer_gives_a_slowdown_in_the_same_words(tmp_path, capsys):
    before, after = (make_run(tmp_path, launch_ns=launch_ns) for launch_ns in (500_000, 600_000))
    after.since_last = document = compare(before, after).to_json()
    terminal.print_run(after, 10)
    pages = capsys.readouterr().out, html.render(after), markdown.render(comparison.blocks(document, 10))
    assert all("16.9% slower" in page for page in pages) and all("20.0% slower" in page for page in pages[:2])


def test_the_total_of_several_replaced_kernels_is_not_put_under_one_name(tmp_path):
    before, after = make_run(tmp_path), make_run(tmp_path)
    before.kernels = [replace(before.kernels[0], name=f"unfused{'x' * number}") for number in range(19)]
    after.kernels = [replace(after.kernels[0], name="triton_fused")]
    after.since_last = compare(before, after).to_json()
    assert "and 18 more" in html.render(after)


def test_a_new_section_reaches_every_printer(tmp_path, capsys, monkeypatch):
    section = Section("extra", "Extra", [Text("<b>words</b>"), Table(["Key", "Value"], [["row", Cell("7 things", 7)]])])
    monkeypatch.setattr(sections, "_BUILDERS", (lambda run, top: [section],))
    run = make_run(tmp_path)
    terminal.print_run(run, 10)
    pages = capsys.readouterr().out, html.render(run), markdown.render(section.blocks)
    assert all("7 things" in page for page in pages)
    assert ["<b>words" in page for page in pages] == [True, False, False]


def test_a_large_slowdown_reads_as_one_and_a_tiny_floor_is_left_out():
    speedup = Speedup("slower", 1 / 560, 1 / 600, 1 / 500, 0.0)
    case = Case("small", "8x8", candidate=Timing(9000, None, None, [9000]), speedup=speedup, floor_ns=1)
    (table,) = verdict.tables(Bench("k.py", "k.py", "a CPU", "wall", "reference", None, None, [], [case]))
    assert {"560x slower", "500 to 600"} <= set(table.rows[0]) and "Floor" not in table.header


def test_a_mean_count_has_a_fraction_only_where_that_matters():
    means = [0.083, 1.5, 9.0, 3519.92, 2e6]
    assert [units.mean_count(mean) for mean in means] == ["0.083", "1.5", "9", "3,520", "2,000,000"]
