"""The parts of `optimize` that need no target."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest

import chisel
from chisel.analysis.causes import KERNEL_CAUSES
from chisel.benchmark import entry_points
from chisel.errors import TargetError, UsageError
from chisel.model.bench import Bench, Case, Timing
from chisel.model.profile import Finding, Kernel
from chisel.model.request import BenchRequest
from chisel.model.search import Variant
from chisel.optimize import principles, prompt, selection
from chisel.optimize.proposers.base import Brief, from_reply
from chisel.optimize.proposers.claude import Claude
from chisel.optimize.proposers.command import Command
from chisel.optimize.proposers.tune import Tuner
from chisel.optimize.protected_code import ProtectedCode
from chisel.optimize.search_dir import Frozen, SearchDir, read_source
from chisel.report import run_files
from support import EXAMPLES, ROOT, write
from support.messages_api import MessagesApi, fails, says

ORIGINAL = Variant("v0", None, 0, "", "k.py", "correct", 1.0, bottleneck="a")
KRNL_STYLE = """# Notes

## Fewer registers
**Triggers**: launch__registers_per_thread > 64; theoretical_occupancy < 0.5
**Applies when**: there are many live values.
**Action**: Split the loop.
```python
## not a title
```
**Contraindicated when**: it spills.
**Expected delta**: 10%
**Failure signal**: more local traffic.

## Coalescing
- **Triggers:** `l1tex__average_t_sectors_per_request_pipe_lsu_mem_global_op_ld.ratio > 4`; moon_phase > 3
- **Action:** Swap the indices.

## Further reading
"""


def variant(number, speedup, verdict="faster", bottleneck="a", round=1):
    return Variant(f"v{number}", "v0", round, "", "k.py", verdict, speedup, bottleneck=bottleneck)


def brief(variants=(ORIGINAL,), parent=ORIGINAL):
    return Brief("v1", parent, "", list(variants), "instructions", lambda: "x" * 200_000)


def test_parents_are_the_fastest_and_then_other_bottlenecks():
    known = [ORIGINAL, variant(1, 3), variant(2, 2.5), variant(3, 1.2, bottleneck="b"), variant(4, None, "incorrect")]
    known.append(variant(5, 9, "inconclusive"))
    assert [one.id for one in selection.parents(known, 6)] == ["v1", "v3", "v2", "v0", "v5", "v1"]


def test_when_to_stop():
    known = [ORIGINAL, variant(1, 2), variant(2, 2.01, round=2), variant(3, 5, "inconclusive", round=3)]
    assert selection.rounds_without_gain(known) == 2
    near = [selection.is_near_floor(replace(ORIGINAL, share_of_peak_pct=share)) for share in (None, 90, 91, 104, 400)]
    assert near == [False, False, True, True, False]


def test_our_principles_cover_every_cause():
    ours, warnings = principles.load(principles.OURS)
    assert (set().union(*(one.causes for one in ours)), warnings) == (set(KERNEL_CAUSES), [])
    assert all("**Not when:**" in one.text and "**Expected gain:**" in one.text for one in ours)
    assert all(f"`{cause}`" in (ROOT / "docs/diagnosis.md").read_text() for cause in KERNEL_CAUSES)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_krnls_principles_load_and_fire(tmp_path, encoding):
    pasted = KRNL_STYLE.replace(" ", "\u00a0") if encoding == "utf-16" else KRNL_STYLE
    (tmp_path / "P.md").write_text(pasted, encoding, newline="\r" if encoding == "utf-8" else "\r\n")
    loaded, (warning,) = principles.load(tmp_path / "P.md")
    assert "moon_phase > 3" in warning

    def chosen(registers=32, cause="tail_wave", **counters):
        kernel = Kernel("k", 1, registers=registers, counters=counters, findings=[Finding(cause, "", "")])
        return [one.title for one in principles.applying(loaded, [kernel])]

    assert chosen(registers=96) == chosen(occupancy_limit_pct=25) == chosen(cause="local_memory") == ["Fewer registers"]
    assert chosen(load_efficiency_pct=12.5) == ["Coalescing"]
    assert len(chosen(load_efficiency_pct=100, occupancy_limit_pct=75)) == 2


def test_the_prompt_has_findings_with_their_lines_headroom_and_what_applies(tmp_path):
    folder = SearchDir(tmp_path, Frozen("k.py", {"k.py": b"import triton\nDOC = '```'\n"}), None)
    run = chisel.analyze(ROOT / "client/chisel/data/demo/before", output_dir=folder.results("v0"))
    case = Case("c", "float32[8]", candidate=Timing(1000, 1.0, 2000, [1000]), bound="memory", share_of_peak_pct=25.0)
    run.bench = Bench("k.py", "k.py", "NVIDIA H200", "device", None, None, None, [], [case])
    run_files.save(run)
    asked = prompt.of(ORIGINAL, [ORIGINAL], folder, principles.load(principles.OURS)[0])
    for words in ("````python", "uncoalesced_stores at line 11 (`out[x", "at most 4.00x", "### Coalesce global"):
        assert words in asked
    assert "tensor cores\n" not in asked
    primers = [prompt.instructions(source, "cuda") for source in ("import triton", "import cutlass", "import torch")]
    assert [[name in one for name in ("## Triton", "## CuTe", "## Inline CUDA")] for one in primers] == [
        [True, False, False],
        [False, True, False],
        [True, False, True],
    ]


@pytest.mark.parametrize(
    ("reply", "source", "words"),
    [
        ("**Idea:** unroll\r\n```py\r\nx = 1\r\n```\n```python\nlonger = 2\n```", "longer = 2\n", "unroll"),
        ('s = """\n```python\nx\n```\n"""', 's = """\n```python\nx\n```\n"""', ""),
        ("Here:\n```python\ndef f(:\n```", None, "not valid Python: line 1"),
        ("Here it is:\n```python\nx = 1\n", None, "no Python file"),
        ("# -*- coding: ascii -*-\nx = 1\n", "x = 1\n", ""),
        ("", None, "empty"),
    ],
)
def test_reading_a_reply(reply, source, words):
    proposal = from_reply(reply)
    assert (proposal.source, words in (proposal.problem or proposal.idea)) == (source, True)


def test_only_the_kernel_may_change(tmp_path):
    problem = "import torch\nN = 4\nclass Model:\n    pass\n@torch.no_grad()\ndef get_inputs():\n    return [N]\n"
    write(tmp_path, {"k.py": problem + "TILE = 1\nclass ModelNew: ...\n"})
    fixed = ProtectedCode(entry_points.find(BenchRequest("k.py"), tmp_path), Path("k.py").read_text())
    assert fixed.names == {"N", "Model", "get_inputs"}
    assert fixed.changed(fixed.completed("import os\nos.environ['A'] = '1'\nTILE = 8\nclass ModelNew: ...")) == []
    assert fixed.changed(problem.replace("N = 4", "N = 1")) == fixed.changed(problem + "N //= 2") == ["N"]
    assert fixed.changed(problem + "def get_init_inputs(): ...\nModel.forward = None") == ["Model", "get_init_inputs"]
    assert fixed.changed(problem.replace("import torch", "import mine as torch")) == ["torch"]
    assert fixed.changed(problem.replace("    return [N]", '    "The inputs."\n    return [N]')) == []
    completed = fixed.completed('"""A variant."""\nclass ModelNew(Model):\n    size = N')
    assert completed.startswith('"""') and completed.endswith("class ModelNew(Model):\n    size = N\n")


def test_a_tuner_visits_each_point_once_and_keeps_the_rest_of_the_file():
    source = "é = 'é'; A, B = 1, (2, 2)  # tiles\nC: int = tl.constexpr(3)\n"
    tuner, known = Tuner(("A=1,2", "B=(2,2),(4,4)", "C=3,5"), source, set()), [ORIGINAL]
    while proposal := tuner.propose(brief(known)):
        known.append(replace(ORIGINAL, constants=proposal.constants, idea=proposal.source))
    assert len({one.idea for one in known}) == len(known) == 8
    assert known[-1].idea == "é = 'é'; A, B = 2, (4, 4)  # tiles\nC: int = tl.constexpr(5)\n"
    for option, words in (("A", "has no values"), ("D=1", "no such constant"), ("C=1", "part of the reference")):
        with pytest.raises(UsageError, match=words):
            Tuner((option,), source, {"C"})


@pytest.mark.skipif(sys.platform == "win32", reason="needs sh")
def test_a_command_that_fails_hangs_or_is_missing(tmp_path):
    def propose(line, limit_s=60):
        return Command(line, str(tmp_path), limit_s).propose(brief())

    assert propose("echo x = $CHISEL_VARIANT").source == "x = v1\n"  # it need not read its prompt
    assert propose("echo x = 1; exit 3").problem == "The proposer exited with code 3."
    assert "no answer within" in propose("sleep 999 | cat", 0.1).problem
    broken = Command("exit 1", str(tmp_path))
    with pytest.raises(UsageError, match="failed twice"):
        [broken.propose(brief()) for _ in range(2)]
    with pytest.raises(UsageError, match="could not be started"):
        propose("no-such-proposer")


@pytest.mark.parametrize(
    ("answers", "key", "kind", "words"),
    [
        ([], "sk-wrong-key", UsageError, r"\(401\): invalid x-api-key \[key\] Check ANTHROPIC_API_KEY"),
        ([fails(404, "model: nope")], None, UsageError, "Check --model"),
        ([fails(400, "Your credit balance is too low.")], None, UsageError, "balance is too low"),
        ([fails(429)] * 7, None, TargetError, "asked 7 times"),
        ([(200, {"hello": "world"})], None, TargetError, "does not answer as the Messages API does"),
        ([], "", UsageError, "ANTHROPIC_API_KEY is not set"),
    ],
)
def test_what_the_messages_api_refuses(monkeypatch, answers, key, kind, words):
    pytest.importorskip("anthropic")
    with MessagesApi() as api:
        api.answers = list(answers)
        for name, value in {**api.env, **({} if key is None else {"ANTHROPIC_API_KEY": key})}.items():
            monkeypatch.setenv(name, value)
        with pytest.raises(kind, match=words):
            Claude(None).propose(brief())


def test_a_dropped_connection_and_a_cut_off_reply_are_asked_again(monkeypatch):
    pytest.importorskip("anthropic")
    with MessagesApi() as api:
        api.answers = [None, fails(500), says("```python\nx = 1", "max_tokens"), says("```python\nx = 2\n```")]
        for name, value in api.env.items():
            monkeypatch.setenv(name, value)
        proposal = Claude(None).propose(brief())
    assert (proposal.source, proposal.input_tokens, proposal.output_tokens) == ("x = 2\n", 2200, 20)


def test_the_cute_example_is_in_krnls_form():
    assert (
        entry_points.find(BenchRequest("cute_swish.py"), EXAMPLES / "bench").sides["candidate"].entry == "swish_launch"
    )


@pytest.mark.parametrize("line", [0, 5])
def test_a_candidate_that_is_not_utf8_is_refused(tmp_path, line):
    write(tmp_path, {"k.py": b"x = 1\n" * line + b"# caf\xe9\n"})
    with pytest.raises(UsageError, match=r"k\.py is not UTF-8"):
        read_source(tmp_path / "k.py")
