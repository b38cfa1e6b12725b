"""Runs the gate on every case, and only then times them. This process imports none of the user's files."""

from __future__ import annotations

import contextlib
import os
import platform
import secrets
import sys
from typing import Iterator

import torch

from chisel_probes.bench import tensors
from chisel_probes.bench.driver import Monitor
from chisel_probes.bench.findings import Findings, Json, Rejected, Unfit
from chisel_probes.bench.round import Bout, Inapplicable, derived_seed
from chisel_probes.bench.shared_memory import Arena
from chisel_probes.bench.timing import Timer
from chisel_probes.bench.worker_pool import Raised, WorkerProcess, ask_all, dismiss_all

_STANDARD_CALLS = 3
_LEAST_WORTH_CACHING = 1024  # bytes
_KINDS = {"extreme": ("large", "small", "signed", "constant"), "nan_inf": ("nan", "inf")}
_SURPRISES = ("large", "nan")
_SPARES = 3  # an assertion on the GPU ends a process's use of it, and none can be forked once this one uses it
_ODD_SIZES = {1: ((1021,), (133,)), 2: ((133, 77), (17, 131))}
_SMALL_ODD_SIZES = ((3, 5, 7, 9, 11), (2, 3, 5, 3, 7))


def run(order: Json, findings: Findings) -> None:
    inputs = Arena()
    crew: list[WorkerProcess] = []
    try:
        for _ in range(len(order["sides"]) + (_SPARES if order["device"] == "cuda" else 0)):
            crew.append(WorkerProcess(order, inputs, crew, findings.forget))
        with _explained(order):
            Judge(order, findings, list(crew)).run()
    finally:
        dismiss_all(crew)


@contextlib.contextmanager
def _explained(order: Json) -> Iterator[None]:
    try:
        yield
    except Rejected as rejected:
        if isinstance(rejected, Raised):
            sys.stderr.write(rejected.traceback)
        if rejected.subject != "reference":
            raise
        status = "timed_out" if rejected.code == "no_answer" else "program_failed"
        hint = ("Check --shape and --dtype. " if order["form"] == "run" else "") + "stderr.log has any traceback."
        if rejected.code == "missing_module":
            hint = "Add --with PACKAGE for the missing module, or send your own with -f."
        elif order["is_pruned"]:
            hint += " Only what it seems to need of the candidate's file was run; a file of its own is run whole."
        message = f"The reference, or its inputs, {rejected.problem}."
        raise Unfit(status, "reference_failed", message, hint, rejected.said) from rejected
    except getattr(torch.cuda, "OutOfMemoryError", MemoryError) as error:
        raise Unfit(
            "target_failed", "out_of_memory", "The GPU has no room for comparing the outputs.", "Use a smaller shape."
        ) from error


class Judge:
    def __init__(self, order: Json, findings: Findings, idle: list[WorkerProcess]) -> None:
        self._order, self._findings, self._idle = order, findings, idle
        self._secret = order["seed"] if order["seed"] is not None else secrets.randbelow(10**15)
        self._hands: dict[str, WorkerProcess] = {}
        self._loading_seed = derived_seed(str(self._secret))
        self._fatal_kinds: set[str] = set()
        self._unaligned_dtypes: set[tuple[str, int]] = set()

    def run(self) -> None:
        order, findings = self._order, self._findings
        monitor = self._look_at_device()
        findings.data["seed"] = self._secret
        findings.total = len(order["cases"]) * (1 + order["trials"])
        findings.advance("loading", 0)
        ask_all(self._idle[-len(order["sides"]) :], "set_up", lambda: torch.zeros(1, device=order["device"]))
        before = _contents(order["protected"])
        for role in sorted(order["sides"], key=lambda role: role == "candidate"):  # it could edit the others' files
            findings.before_inputs("while it was imported")
            findings.data.setdefault("problem", self._hire(role)["digest"])
        bouts = [Bout(order, case, self._hands, findings, self._secret) for case in order["cases"]]
        gated = [self._gate(bout) for bout in bouts]
        timer = Timer(order, findings, monitor)
        if not order["trials"]:
            findings.skip("timed", "verify times nothing")
        for bout, result, (surprises, precise) in zip(bouts if order["trials"] else [], findings.data["cases"], gated):
            bout.prepare()
            timer.time(bout, result, surprises, precise)
        findings.data["conditions"] = monitor.summary()
        if edited := [path for path, content in _contents(order["protected"]).items() if content != before[path]]:
            raise Rejected("invalid", f"changed {os.path.basename(edited[0])}, which it is measured against")

    def _look_at_device(self) -> Monitor:
        if self._order["device"] == "cpu":
            self._findings.data["device"] = f"{_processor()}, {torch.get_num_threads()} threads"
            return Monitor(None)
        if not torch.cuda.is_available():
            hint = "Choose another --host, or pass --device cpu. `chisel doctor` checks the target."
            raise Unfit(
                "target_failed", "no_gpu", f"PyTorch {torch.__version__} at {sys.executable} sees no GPU.", hint
            )
        known = torch.cuda.get_device_properties(0)
        self._findings.data.update(device=known.name, l2_bytes=getattr(known, "L2_cache_size", None))
        return Monitor(str(known.uuid) if hasattr(known, "uuid") else None)

    def _hire(self, role: str) -> Json:
        hand = self._hands[role] = self._idle.pop()
        hand.role = role
        return hand.ask("load", role=role, seed=self._loading_seed)

    def _gate(self, bout: Bout) -> tuple[list[str], bool]:
        """Returns what is worth repeating among the timed calls: some kinds of input, and whether precision."""
        order, findings, case = self._order, self._findings, bout.case
        findings.before_inputs("while its model was made")
        bout.prepare()
        *earlier, played = [bout.play("standard", "standard", list(self._hands)) for _ in range(_STANDARD_CALLS)]
        for index, (known, mark) in enumerate(zip(played.draw["layouts"], played.draw["marks"])):
            if known["bytes"] >= _LEAST_WORTH_CACHING and all(
                one.draw["marks"][index : index + 1] == [mark] for one in earlier
            ):
                findings.warn(f"Input {index} never changes, so a candidate may keep what it works out from it.")
        outputs = played.reports["reference"]["outputs"]
        result = {
            "name": case["name"],
            "inputs": tensors.describe(played.draw["layouts"]),
            "dtypes": [known["dtype"] for known in played.draw["layouts"]],
            "input_bytes": sum(known["bytes"] for known in played.draw["layouts"]),
            "output_bytes": sum(
                known["bytes"] for known in outputs if known["view_of"] is None and not known["is_lazy"]
            ),
        }
        findings.data["cases"].append(result)
        self._unaligned(bout)
        kinds = [(stage, kind) for stage in _KINDS if stage not in order["skip"] for kind in _KINDS[stage]]
        applied = [kind for stage, kind in kinds if self._attempt(bout, stage, kind)]
        if not bout.examiner.depends_on_inputs():
            findings.at("standard", result["inputs"])
            vacuous = Rejected(
                "invalid",
                "proves nothing: the reference's output is the same whatever the inputs",
                code="constant_output",
            )
            vacuous.subject = "comparison"
            raise vacuous
        errors = None
        if "precision" not in order["skip"]:
            errors = bout.play("precision", "standard", ["reference", "candidate"], precise=True).errors
            result.update(zip(("error", "reference_error"), errors or ()))
        findings.advance(f"checked {case['name']}")
        return [kind for kind in applied if kind in _SURPRISES], errors is not None

    def _unaligned(self, bout: Bout) -> None:
        shape, dtype = bout.case["shape"], bout.case["dtype"]
        if shape is None:
            self._findings.skip("unaligned", "the file fixes its inputs' shapes")
        elif "unaligned" not in self._order["skip"] and (dtype, len(shape)) not in self._unaligned_dtypes:
            self._unaligned_dtypes.add((dtype, len(shape)))
            for odd in _odd_shapes(shape):
                self._attempt(bout, "unaligned", "standard", odd)

    def _attempt(self, bout: Bout, stage: str, kind: str, shape: list[int] | None = None) -> bool:
        if kind in self._fatal_kinds or (self._fatal_kinds and not self._idle):
            self._findings.skip(stage, "the reference fails on the GPU for such inputs")
            return False
        try:
            bout.play(stage, kind, ["reference", "candidate"], shape)
        except Inapplicable as error:
            if str(error):
                self._findings.skip(stage, str(error))
            said = getattr(error.__cause__, "said", "")
            if "CUDA error" in said or "HIP error" in said:
                self._fatal_kinds.add(kind)
                self._replace_reference(bout)
            return False
        return True

    def _replace_reference(self, bout: Bout) -> None:
        self._hands["reference"].dismiss()
        self._idle[-1].ask("set_up")
        self._hire("reference")
        init = self._hands["reference"].ask("init_inputs")
        self._hands["reference"].ask("prepare", dtype=bout.case["dtype"], init=init)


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
