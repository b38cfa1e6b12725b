"""Names that hold terminal escapes or are not UTF-8, outward links, large files and unwritable reports."""

import importlib.util
import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from chisel.dashboard import listing, pages, trends
from chisel.dashboard.run_index import RunIndex
from chisel.pipeline import baseline
from chisel.report import run_files
from chisel.store import runs
from support import NVIDIA, write
from support.commands import run_command
from support.laptop import NVIDIA_TOOLS
from support.pictured import make_run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs a file system that takes any bytes in a name")

ODD = "a\x1b]0;title\x07\r\x9b\udcffz"
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def test_a_run_with_odd_names_prints_no_escapes_but_the_programs_own(local):
    folder = local.project / f"{ODD}\nResults: forged"
    write(folder, {f"{ODD}\n.sh": "#!/bin/sh\r\n"})
    (folder / ODD).symlink_to(f"/{ODD}")
    words = ["-f", ".", "-o", ODD + "\n", "--pull", "out*", "--", "sh", "-c", 'echo "$0" > "out$0"; echo "$0"', ODD]
    ran = local.chisel("run", *words, cwd=folder)
    assert ran.stdout.startswith("a\x1b]0;title\x07")
    leads = [line.split()[0] for line in ran.stderr.splitlines() if not line.startswith("chisel: ")]
    assert leads == ["warning:", "warning:", "Results:"]
    said = ran.stderr + local.chisel("run", "--dry-run", *words, cwd=folder).text
    said += local.chisel("run", "--detach", *words, cwd=folder).text
    said += local.chisel("attach", "-o", ODD + "\n", cwd=folder).stderr
    for command in (["show"], ["history"], ["history", "absent" + ODD]):
        said += local.chisel(*command, "-o", folder / (ODD + "\n")).text
    assert not CONTROL.search(said) and "\nResults: forged" not in said
    again = local.json("rerun", "-o", ODD + "\n", cwd=folder)
    assert again["request"]["command"][-1] == ODD and os.path.isdir(again["directory"])


def test_every_report_of_a_run_with_odd_names_is_plain_text(tmp_path):
    root = tmp_path / ODD
    for launch_ns in (600_000, 200_000):
        run = make_run(tmp_path / "made", word=ODD[:-2], gpu=ODD, launch_ns=launch_ns)
        run.kernels[0].name += ODD
        root.mkdir(exist_ok=True)
        run.directory = run.directory.rename(root / run.run_id)
        run_files.save(run)
        baseline.note_difference(run)
    assert run.since_last and len(run.warnings) == 1
    stored = (run.directory / "run.json").read_text()
    (run.directory / "run.json").write_text(stored.replace('"uncoalesced_loads"', json.dumps(ODD)))
    for words in (["show"], ["history"], ["diff"], ["diff", "--markdown"], ["show", "--json"], ["diff", "--json"]):
        result = run_command(*words, "-o", root)
        assert result.returncode == 0 and "title" in result.stdout and not CONTROL.search(result.text), words
    index = RunIndex(root)
    before, after = map(index.run, list(index.ids())[1::-1])
    shown = [
        listing.page(index),
        pages.report(index, after),
        pages.difference(before, after),
        trends.page(index),
    ]
    for page in [*shown, (run.directory / runs.REPORT).read_text("utf-8")]:
        assert "a?]0;title" in page and not CONTROL.search(page.encode().decode())


@pytest.mark.parametrize(
    "name", ["matmul.sqlite", "matmul.csv", "torch_train.pt.trace.json.gz", "matmul_naive.ncu-rep"]
)
def test_a_report_is_read_under_an_odd_name(tmp_path, name):
    if name.endswith(".ncu-rep") and not importlib.util.find_spec("ncu_report"):
        pytest.skip("needs the ncu extra")
    result = run_command("analyze", "--json", shutil.copyfile(NVIDIA / name, tmp_path / (ODD + name)))
    assert result.returncode == 0 and result.json["kernels"], result.text


@pytest.mark.parametrize("link", ["data", "sub dir/data"])
def test_the_advice_for_a_link_that_leaves_the_project_sends_its_content_there(local, link):
    write(local.folder, {"outside/x": "content"})
    (local.project / link).parent.mkdir(exist_ok=True)
    (local.project / link).symlink_to(local.folder / "outside")
    check = f"test ! -L '{link}' && cat '{link}/x' && echo new > '{link}/x'"
    (advice,) = re.findall(r"To send its content, add `(.*)`", local.chisel("run", "-f", ".", check, expect=1).stderr)
    result = local.chisel("run", "-f", ".", *shlex.split(advice), check)
    assert (result.stdout, "warning" in result.stderr) == ("content", False)
    assert (local.folder / "outside/x").read_text() == "content"


def test_a_report_that_cannot_be_written_does_not_fail_a_collected_run(local):
    local.install(*NVIDIA_TOOLS, recording=NVIDIA / "matmul.sqlite")
    directory = Path(local.json("profile", "--nsys", "--detach", "true")["directory"])
    (directory / runs.REPORT).mkdir()
    result = local.chisel("attach")
    assert "warning: report.html could not be written: Is a directory." in result.stderr
    run = runs.load(directory)
    assert (run.status, run.job, len(run.kernels)) == ("ok", None, 2) and run_files.packed_timeline(run)["lanes"]


def test_the_command_line_names_a_large_file_and_shows_its_hashing(local):
    with (local.project / "weights.bin").open("wb") as file:
        file.truncate(101_000_000)
    said = local.chisel("run", "--dry-run", "-f", ".", "true").stderr
    assert "weights.bin is 101 MB. To leave it out, list it in .chiselignore." in said
    assert "Hashing 101 MB of 101 MB" in said
