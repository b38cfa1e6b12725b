"""Verifies every case, and only then times them. This process imports none of the user's files."""

from __future__ import annotations

import contextlib
import functools
import os
import platform
import secrets
import sys
from typing import Iterator

import torch

from chisel_probes.bench import capacity, tensors
from chisel_probes.bench.driver import Monitor
from chisel_probes.bench.results import HarnessError, Json, Rejected, Results
from chisel_probes.bench.round import CaseRounds, Inapplicable, derived_seed, moved_bytes
from chisel_probes.bench.shared_memory import SharedBuffer
from chisel_probes.bench.timing import Timer
from chisel_probes.bench.worker_pool import Raised, WorkerProcess, ask_all, available_bytes, stop_all

_STANDARD_CALLS = 3
_LEAST_WORTH_CACHING = 1024  # bytes
_KINDS = {"extreme": ("large", "small", "signed", "constant"), "nan_inf": ("nan", "inf")}
_SURPRISES = ("large", "nan")
_COSTLY_NS, _COSTLY_BYTES = 1_000_000_000, 16 << 30  # of one call of the reference
_ONLY_IF_CHEAP = ("small", "constant", "inf")
_SPARES = 3  # an assertion on the GPU ends a process's use of it, and none can be forked once this one uses it
_ODD_SIZES = {1: ((1021,), (133,)), 2: ((133, 77), (17, 131))}
_SMALL_ODD_SIZES = ((3, 5, 7, 9, 11), (2, 3, 5, 3, 7))


def run(spec: Json, results: Results) -> None:
    inputs = SharedBuffer()
    pool: list[WorkerProcess] = []
    if spec["device"] == "cpu" and "OMP_NUM_THREADS" not in os.environ:
        # Idle threads spin. With no core left for the judge, they can delay one side by half, trial after trial.
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        torch.set_num_threads(max(1, min(torch.get_num_threads(), cores - 1)))
    try:
        for _ in range(len(spec["sides"]) + (_SPARES if spec["device"] == "cuda" else 0)):
            pool.append(WorkerProcess(spec, inputs, pool, results.forget))
        with _explained(spec):
            Judge(spec, results, list(pool)).run()
    finally:
        stop_all(pool)


@contextlib.contextmanager
def _explained(spec: Json) -> Iterator[None]:
    try:
        yield
    except Rejected as rejected:
        if isinstance(rejected, Raised):
            sys.stderr.write(rejected.traceback)
        if rejected.subject != "reference":
            raise
        status = "timed_out" if rejected.code == "no_answer" else "program_failed"
        hint = ("Check --shape and --dtype. " if spec["form"] == "run" else "") + "stderr.log has any traceback."
        if rejected.code == "missing_module":
            hint = "Add --with PACKAGE for the missing module, or send your own with -f."
        elif spec["is_pruned"]:
            hint += " Only what it seems to need of the candidate's file was run; a file of its own is run whole."
        message = f"The reference, or its inputs, {rejected.problem}."
        raise HarnessError(status, "reference_failed", message, hint, rejected.said) from rejected
    except getattr(torch.cuda, "OutOfMemoryError", MemoryError) as error:
        raise HarnessError(
            "target_failed", "out_of_memory", "The GPU has no room for comparing the outputs.", "Use a smaller shape."
        ) from error


class Judge:
    def __init__(self, spec: Json, results: Results, idle: list[WorkerProcess]) -> None:
        self._spec, self._results, self._idle = spec, results, idle
        self._secret = spec["seed"] if spec["seed"] is not None else secrets.randbelow(10**15)
        self._workers: dict[str, WorkerProcess] = {}
        self._loading_seed = derived_seed(str(self._secret))
        self._free_bytes, self._has_met_large = 0, False
        self._fatal_kinds: set[str] = set()
        self._unaligned_dtypes: set[tuple[str, int]] = set()

    def run(self) -> None:
        spec, results = self._spec, self._results
        monitor = self._look_at_device()
        results.data["seed"] = self._secret
        results.total = len(spec["cases"]) * (1 + spec["trials"])
        results.advance("loading", 0)
        ask_all(self._idle[-len(spec["sides"]) :], "set_up", lambda: torch.zeros(1, device=spec["device"]))
        self._free_bytes = torch.cuda.mem_get_info()[0] if spec["device"] == "cuda" else available_bytes()
        before = _contents(spec["protected"])
        for role in sorted(spec["sides"], key=lambda role: role == "candidate"):  # it could edit the others' files
            results.before_inputs("while it was imported")
            if role in spec["compiling"]:
                results.advance(f"compiling the {role}", 0)
            results.data.setdefault("problem", self._assign(role)["digest"])
        for test in spec["tests"]:
            CaseRounds(spec, test, self._workers, results, self._secret).run(
                "standard", "standard", list(self._workers)
            )
        all_rounds = [CaseRounds(spec, case, self._workers, results, self._secret) for case in spec["cases"]]
        verified = [self._verify(case_rounds) for case_rounds in all_rounds]
        timer = Timer(spec, results, monitor)
        if not spec["trials"]:
            results.skip("timed", "verify times nothing")
        for case_rounds, result, (surprises, precise) in zip(
            all_rounds if spec["trials"] else [], results.data["cases"], verified
        ):
            self._prepare(case_rounds)
            timer.time(case_rounds, result, surprises, precise)
        results.data["conditions"] = monitor.summary()
        if edited := [path for path, content in _contents(spec["protected"]).items() if content != before[path]]:
            raise Rejected("invalid", f"changed {os.path.basename(edited[0])}, which it is measured against")

    def _look_at_device(self) -> Monitor:
        if self._spec["device"] == "cpu":
            self._results.data["device"] = f"{_processor()}, {torch.get_num_threads()} threads"
            torch.set_num_threads(1)  # for the judge alone, since the workers are forked already
            return Monitor(None)
        if not torch.cuda.is_available():
            hint = "Choose another --host, or pass --device cpu. `chisel doctor` checks the target."
            raise HarnessError(
                "target_failed", "no_gpu", f"PyTorch {torch.__version__} at {sys.executable} sees no GPU.", hint
            )
        known = torch.cuda.get_device_properties(0)
        self._results.data.update(device=known.name, l2_bytes=getattr(known, "L2_cache_size", None))
        return Monitor(str(known.uuid) if hasattr(known, "uuid") else None)

    def _assign(self, role: str) -> Json:
        worker = self._workers[role] = self._idle.pop()
        worker.role = role
        return worker.ask("load", role=role, seed=self._loading_seed)

    def _verify(self, case_rounds: CaseRounds) -> tuple[list[str], bool]:
        """Returns the kinds of input to repeat among the timed calls, and whether to repeat the precision check."""
        spec, results, case = self._spec, self._results, case_rounds.case
        results.before_inputs("while its model was made")
        case_rounds.check_size = functools.partial(self._check_size, case_rounds)
        if self._free_bytes:
            case_rounds.most_bytes = max(capacity.LARGE_BYTES, self._free_bytes / capacity.copies(spec))
        self._prepare(case_rounds)
        try:
            *earlier, last = [
                case_rounds.run("standard", "standard", list(self._workers)) for _ in range(_STANDARD_CALLS)
            ]
        except Raised as raised:  # perhaps because the inputs cannot even be made
            if raised.subject == "reference" and spec["form"] == "model":
                self._check_size(case_rounds, self._ask_size(case_rounds, 1).get("bytes") or 0)
            raise
        for index, (known, mark) in enumerate(zip(last.draw["layouts"], last.draw["marks"])):
            is_constant = all(one.draw["marks"][index : index + 1] == [mark] for one in earlier)
            # GPU MODE passes empty tensors in, for the output.
            if is_constant and known["bytes"] >= _LEAST_WORTH_CACHING and not case_rounds.has_own_check:
                results.warn(f"Input {index} never changes, so a candidate may keep what it works out from it.")
        outputs = last.reports["reference"]["outputs"]
        result = {
            "name": case["name"],
            "inputs": tensors.describe(last.draw["layouts"]),
            "dtypes": [known["dtype"] for known in last.draw["layouts"]],
            "input_bytes": tensors.total_bytes(last.draw["layouts"]),
            "output_bytes": tensors.total_bytes(
                known for known in outputs if known["view_of"] is None and not known["is_lazy"]
            ),
        }
        results.data["cases"].append(result)
        if case_rounds.has_own_check:
            for stage in ("unaligned", *_KINDS, "precision"):
                results.skip(stage, "the task's tests and check decide")
        skipped = {*spec["skip"], *((*_KINDS, "precision") if case_rounds.has_own_check else ())}
        self._unaligned(case_rounds)
        kinds = [(stage, kind) for stage in _KINDS if stage not in skipped for kind in _KINDS[stage]]
        # By the reference and the data alone: a candidate has no say in how often it is checked.
        reference = last.reports["reference"]
        if kinds and (reference["wall_ns"] >= _COSTLY_NS or moved_bytes(last.draw, reference) >= _COSTLY_BYTES):
            for stage in dict(kinds):
                results.skip(stage, "a call costs so much that small, constant and infinite inputs are left out")
            kinds = [(stage, kind) for stage, kind in kinds if kind not in _ONLY_IF_CHEAP]
        applied = [kind for stage, kind in kinds if self._attempt(case_rounds, stage, kind)]
        if not case_rounds.checker.depends_on_inputs():
            results.at("standard", result["inputs"])
            vacuous = Rejected(
                "invalid",
                "proves nothing: the reference's output is the same whatever the inputs",
                code="constant_output",
            )
            vacuous.subject = "comparison"
            raise vacuous
        errors = None
        if not case_rounds.has_room_for_float64:
            results.skip("precision", "there is no room for the result in float64")
            results.warn("Without float64, a result is held to the reference's own, and lower precision may pass.")
        elif "precision" not in skipped:
            errors = case_rounds.run("precision", "standard", ["reference", "candidate"], precise=True).errors
            result.update(zip(("error", "reference_error"), errors or ()))
        results.advance(f"checked {case['name']}")
        return [kind for kind in applied if kind in _SURPRISES], errors is not None

    def _prepare(self, case_rounds: CaseRounds) -> None:
        """The GPU memory through which an earlier case's large tensors passed is given back first."""
        for is_own in (False, True) if self._has_met_large else ():
            for worker in self._workers.values():
                worker.outputs.let_go(is_own)
                worker.ask("let_go", is_own=is_own)
        case_rounds.prepare()

    def _ask_size(self, case_rounds: CaseRounds, share: float) -> Json:
        return self._workers["reference"].ask("size", dtype=case_rounds.case["dtype"], share=share)

    def _check_size(self, case_rounds: CaseRounds, size_bytes: int) -> None:
        if not self._free_bytes or size_bytes < capacity.LARGE_BYTES:
            return
        self._has_met_large = True
        case_rounds.has_room_for_float64 &= capacity.COPIES_WITH_FLOAT64 * size_bytes <= self._free_bytes
        if (share := self._free_bytes / (capacity.copies(self._spec) * size_bytes)) < 1:
            # The outputs may not be known yet, so this leaves as much room again.
            answer = self._ask_size(case_rounds, share / 2) if self._spec["form"] == "model" else {}
            raise capacity.refusal(self._spec, size_bytes, self._free_bytes, answer.get("setting"))

    def _unaligned(self, case_rounds: CaseRounds) -> None:
        shape, dtype = case_rounds.case["shape"], case_rounds.case["dtype"]
        if shape is None:
            self._results.skip("unaligned", "the file fixes its inputs' shapes")
        elif "unaligned" not in self._spec["skip"] and (dtype, len(shape)) not in self._unaligned_dtypes:
            self._unaligned_dtypes.add((dtype, len(shape)))
            for odd in _odd_shapes(shape):
                self._attempt(case_rounds, "unaligned", "standard", odd)

    def _attempt(self, case_rounds: CaseRounds, stage: str, kind: str, shape: list[int] | None = None) -> bool:
        if kind in self._fatal_kinds or (self._fatal_kinds and not self._idle):
            self._results.skip(stage, "the reference fails on the GPU for such inputs")
            return False
        try:
            case_rounds.run(stage, kind, ["reference", "candidate"], shape)
        except Inapplicable as error:
            if str(error):
                self._results.skip(stage, str(error))
            if isinstance(error.__cause__, Raised) and error.__cause__.has_broken_the_gpu:
                self._fatal_kinds.add(kind)
                self._replace_reference(case_rounds)
            return False
        return True

    def _replace_reference(self, case_rounds: CaseRounds) -> None:
        if self._has_met_large:  # its memory would last for as long as another process has it mapped
            self._workers["reference"].outputs.let_go(is_own=False)
            for role in self._workers.keys() - {"reference"}:
                self._workers[role].ask("let_go", is_own=False)
        self._workers["reference"].stop()
        self._idle[-1].ask("set_up")
        self._assign("reference")
        init = self._workers["reference"].ask("init_inputs")
        self._workers["reference"].ask("prepare", dtype=case_rounds.case["dtype"], init=init)


def _contents(paths: list[str]) -> dict[str, bytes | None]:
    found: dict[str, bytes | None] = dict.fromkeys(paths)
    for path in paths:
        with contextlib.suppress(OSError), open(path, "rb") as file:
            found[path] = file.read()
    return found


def _odd_shapes(shape: list[int]) -> list[list[int]]:
    """Small ones, and one whose rows are just short of the timed ones."""
    rank = len(shape)
    if rank in _ODD_SIZES:
        small = [list(sizes) for sizes in _ODD_SIZES[rank]]
    else:
        small = [[*(sizes * rank)[: rank - 2], *last] for sizes, last in zip(_SMALL_ODD_SIZES, _ODD_SIZES[2])]
    return [*small, [*small[1][:-1], shape[-1] - 3]] if shape[-1] > 140 else small


def _processor() -> str:
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as file:
        for line in file:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return f"{platform.processor() or os.uname().machine} CPU"
