"""Whatever a file holds, a command ends with a result or a message. FUZZ_ROUNDS and FUZZ_SEED make a longer run."""

import contextlib
import gzip
import json
import os
import random
import re
import shutil
import sqlite3
from pathlib import Path

import pytest

import chisel
from chisel.model.request import Request
from chisel.pipeline import baseline
from chisel.profilers import read as readers
from chisel.profilers.formats import limits, text_lines
from chisel.report import run_files
from chisel.store import runs
from support import FIXTURES, NVIDIA, ROOT, damage
from support.commands import refusal, run_command
from support.pictured import make_run
from support.rocprof import make_json, make_rocpd, write_loop

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")  # numpy's, of an overflow

ROUNDS, SEED = int(os.environ.get("FUZZ_ROUNDS", "6")), os.environ.get("FUZZ_SEED", "")
DEMO = ROOT / "client/chisel/data/demo/before"


def copy_of(*paths):
    return lambda folder: [Path(shutil.copy(path, folder)) for path in paths]


REPORTS = {
    "nsys": (copy_of(NVIDIA / "torch_train.sqlite"), damage.in_tables),
    "ncu raw and source": (copy_of(*sorted(DEMO.glob("*.csv"))), damage.in_cells),
    "ncu details": (copy_of(NVIDIA / "h200-matmul.details.csv"), damage.in_cells),
    "ncu export": (copy_of(NVIDIA / "matmul_automatic.json"), damage.in_bytes),
    "ncu report": (copy_of(NVIDIA / "matmul_naive.ncu-rep"), damage.in_bytes),
    "rocprofv3": (lambda folder: sorted(write_loop(folder).iterdir()), damage.in_cells),
    "rocpd": (lambda folder: [make_rocpd(folder / "1_results.db")], damage.in_tables),
    "torch": (copy_of(NVIDIA / "torch_train.pt.trace.json.gz"), damage.in_json),
    "nsys stats": (copy_of(NVIDIA / "exports/nsys/matmul_both.stdout.csv"), damage.in_cells),
    "nsys with emit_nvtx": (copy_of(NVIDIA / "exports/nsys/emit_nvtx_shapes.sqlite"), damage.in_tables),
    "ncu text": (copy_of(NVIDIA / "exports/ncu/matmul.txt"), damage.in_bytes),
    "ncu sections": (copy_of(*sorted(NVIDIA.glob("exports/ncu/sections/*"))), damage.in_cells),
    "rocprof": (copy_of(*sorted(FIXTURES.glob("faults/rocprof_*.csv"))), damage.in_cells),
    "rocprofv3 json": (lambda folder: [make_json(folder / "1_results.json", counters=True)], damage.in_json),
    "ranks": (copy_of(*sorted(FIXTURES.glob("faults/straggler/*"))), damage.in_json),
    "jax": (copy_of(*NVIDIA.glob("exports/jax/**/pc.trace.json.gz")), damage.in_json),
    "memory": (copy_of(FIXTURES / "memory/corners.jsonl.gz"), damage.in_json),
}


def survive(*words):
    """A command either prints a result with status 0, or a message and a next step with status 2."""
    result = run_command(*words, "-o", "results")
    if result.returncode != 0:
        refusal(result)
    elif "--json" in words:
        assert result.json["format"] == 1
    else:
        assert result.stdout.strip()
    assert "could not be written" not in result.stderr  # a fault in rendering is a warning, which must not hide it
    assert not re.search(r"[\x00-\x08\x0b-\x1f]", result.text)
    return result


@pytest.mark.parametrize(
    ("kind", "number"),  # ncu's report takes a process each time
    [(kind, number) for kind in REPORTS for number in range(ROUNDS // 3 if kind == "ncu report" else ROUNDS)],
)
def test_a_damaged_report(tmp_path, kind, number):
    chance, (make, spoil) = random.Random(f"{SEED}{kind}{number}"), REPORTS[kind]
    (tmp_path / "given").mkdir()
    (spoil if number % 4 else damage.in_bytes)(chance.choice(make(tmp_path / "given")), chance)
    result = survive("analyze", "given")
    if result.returncode == 0:
        assert runs.find(tmp_path / "results", None).status == "ok"
    else:
        assert re.search("given|There are no kernels", refusal(result))


@pytest.mark.parametrize("number", range(2 * ROUNDS))
def test_a_damaged_run(tmp_path, number):
    chance = random.Random(f"{SEED}{number}")
    for launch_ns in (600_000, 200_000):
        run = make_run(tmp_path / "results", launch_ns=launch_ns)
        run.timeline, run.request = None, Request(str(tmp_path), ("a.cu",)).to_json()
        run_files.save(run)
        baseline.note_difference(run)
    (damage.in_json if number % 8 else damage.in_bytes)(run.directory / "run.json", chance)
    for words in (["show"], ["show", "--json"], ["history", "a.cu"], ["diff"], ["diff", "--json"]):
        result = survive(*words)
        if words[0] == "history":
            assert result.returncode == 0
        elif result.returncode != 0:
            assert re.search(f"{run.run_id}|No earlier run", refusal(result))


def test_damage_to_a_run_is_named(tmp_path):
    run = make_run(tmp_path)
    for change, words in (
        ({"kernels": [{"name": "k", "launches": "3"}]}, r"kernels\[0\].launches: expected `int`, got `str`"),
        ({"later": json.loads("[" * 70 + "]" * 70)}, "nested over 64 deep"),
    ):
        (run.directory / "run.json").write_text(json.dumps(run.to_json() | change))
        with pytest.raises(chisel.InputError, match=words):
            runs.load(run.directory)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: gzip.compress(b'{"traceEvents": [') + gzip.compress(b" " * 2**20) * 3000, "over 200 times its size"),
        (lambda: gzip.compress(b'{"chisel_memory": 1}') + gzip.compress(b"\n" * 2**20) * 3000, "over 200 times"),
        (lambda: b'{"traceEvents": ' + b"[" * 10**6, "nested too deeply"),
        (lambda: b"x" * (text_lines.LONGEST_LINE + 1), "a line of over 16 MiB"),
        (lambda: b"NVR\0" + bytes(10**6), "empty block"),
    ],
)
def test_a_file_past_a_limit_is_refused(make, words):
    Path("given").write_bytes(make())
    with pytest.raises(chisel.InputError, match=words):
        readers.read(Path("given"))


def test_too_much_text_is_refused_packed_or_not(monkeypatch):
    monkeypatch.setattr(limits, "MOST_TEXT_BYTES", 50_000)
    for name in ("matmul.csv", "torch_train.pt.trace.json.gz"):
        with pytest.raises(chisel.InputError, match="the most that chisel reads"):
            readers.read(NVIDIA / name)


@pytest.mark.parametrize(("kept", "words"), [("n < 0", "does not end"), ("n > 0", "more rows than it has bytes")])
def test_a_view_without_end_is_refused(tmp_path, kept, words):
    with contextlib.closing(sqlite3.connect(path := make_rocpd(tmp_path / "1.db"))) as database:
        database.executescript(f"""
            DROP VIEW kernel_symbols;
            CREATE VIEW kernel_symbols (id) AS
                WITH RECURSIVE up (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up) SELECT n FROM up WHERE {kept};
        """)
    with pytest.raises(chisel.InputError, match=words):
        readers.read(path)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_not_waited_for():
    os.mkfifo("pipe")
    with pytest.raises(chisel.InputError, match="not a plain file"):
        readers.read(Path("pipe"))


def test_a_bug_in_a_reader_is_not_blamed_on_the_file(monkeypatch):
    monkeypatch.setattr(limits, "check_values", lambda reading: None + 1)
    with pytest.raises(chisel.InputError, match=r"chisel failed while reading .*TypeError at \S+\.py:\d+") as caught:
        readers.read(NVIDIA / "torch_train.sqlite")
    assert "bug in chisel" in caught.value.hint


@pytest.mark.parametrize(
    "save",
    [
        lambda text: b"\xff log line\n" + text.encode(),
        lambda text: text.encode("cp1252"),
        lambda text: text.encode("utf-16"),
    ],
)
def test_microseconds_are_read_beside_a_byte_that_is_not_utf_8(save):
    Path("given").write_bytes(save("Name;Calls;TotalDurationNs\nadd(float*);1\u00a0000;1\u00a0250,5 \u00b5s\n"))
    (kernel,) = readers.read_all([Path("given")]).kernels
    assert (kernel.launches, kernel.total_ns) == (1000, 1_250_500)
