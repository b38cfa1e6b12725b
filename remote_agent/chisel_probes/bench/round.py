"""One round: the reference draws inputs, every side is called on its own copy, and the outputs are examined."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import itertools
import time
from dataclasses import dataclass
from typing import Callable, Iterator

import torch

from chisel_probes.bench import capacity, tensors, tolerance
from chisel_probes.bench.compare_outputs import OutputChecker, Outputs, check_form
from chisel_probes.bench.results import Json, Rejected, Results
from chisel_probes.bench.worker_pool import Raised, WorkerProcess

_KINDS = {
    "standard": "",
    "large": "large values in ",
    "small": "small values in ",
    "signed": "values of both signs in ",
    "constant": "the constant 3 in ",
    "nan": "a NaN in ",
    "inf": "+Inf and -Inf in ",
}


class Inapplicable(Exception):
    """There are no such inputs, or the reference does not take them."""


@dataclass
class Round:
    draw: Json
    reports: dict[str, Json]
    errors: tuple[float, float] | None = None


def moved_bytes(draw: Json, report: Json) -> int:
    """The bytes of the inputs, and of a side's outputs."""
    return tensors.total_bytes((*draw["layouts"], *report["outputs"]))


def derived_seed(secret: str) -> int:
    return int(hashlib.sha256(secret.encode()).hexdigest()[:15], 16)


class CaseRounds:
    """The rounds of one case. Seeds come from a secret that no worker has, so none can foresee its inputs."""

    def __init__(
        self, spec: Json, case: Json, workers: dict[str, WorkerProcess], results: Results, secret: int
    ) -> None:
        self.case, self.workers, self._results = case, workers, results
        self._device, self.checker = torch.device(spec["device"]), OutputChecker(spec, results)
        self.has_own_check = spec["form"] == "gpu_mode"
        self.check_size: Callable[[int], None] = lambda moved_bytes: None  # it is told of inputs, and then outputs too
        self.has_room_for_float64, self.most_bytes = True, float(1 << 62)
        self._secret, self._count = f"{secret} {case['name']}", 0

    def seed(self) -> int:
        self._count += 1
        return derived_seed(f"{self._secret} {self._count}")

    def prepare(self) -> None:
        init = self.workers["reference"].ask("init_inputs")
        answers = {
            role: worker.ask("prepare", dtype=self.case["dtype"], init=init) for role, worker in self.workers.items()
        }
        if uniform := answers["reference"]["uniform"]:
            self._results.warn(
                f"{', '.join(uniform[:3])} of the model is all ones or zeros, so a kernel that ignored it would pass. "
                "Give it random values in both models."
            )

    def run(
        self, stage: str, kind: str, roles: list[str], shape: list[int] | None = None, precise: bool = False
    ) -> Round:
        """`roles` are called in that order. The reference must be among them."""
        is_optional = stage != "timed" and (kind != "standard" or shape is not None)
        self._results.at(stage, self.case["name"])
        with self._excused(is_optional):
            asked = {"shape": shape or self.case["shape"], "dtype": self.case["dtype"], "kind": kind}
            asked.update(arguments=self.case.get("arguments", {}), most_bytes=self.most_bytes)
            draw = self.workers["reference"].ask("draw", **asked, seed=self.seed())
        if "not_applicable" in draw:
            raise Inapplicable(draw["not_applicable"])
        self._results.at(stage, _KINDS[kind] + tensors.describe(draw["layouts"]))
        result, seed = Round(draw, {}), self.seed()
        self.check_size(tensors.total_bytes(draw["layouts"]))
        for role in roles:
            with self._excused(is_optional and role == "reference"):
                result.reports[role] = self._call(self.workers[role], draw, seed)
            if role == "reference":
                self.check_size(moved_bytes(draw, result.reports[role]))
        wanted = result.reports["reference"]
        expected = self._read("reference", {known["label"]: known for known in wanted["outputs"]})
        self.checker.learn(kind, draw, expected, is_usual_shape=shape is None)
        exact = functools.lru_cache(maxsize=None)(lambda: self._exactly(draw, wanted, seed))
        for role in (role for role in roles if role == "candidate" or (role, kind) == ("baseline", "standard")):
            with self._blaming(role, result.reports[role]):
                if self.has_own_check:
                    self._ask_the_task(role, result.reports[role], draw, seed)
                    continue
                actual = self._read(role, check_form(result.reports[role], wanted))
                self.checker.examine(kind, actual, expected, exact)
                if precise and role == "candidate":
                    self._results.at("precision", tensors.describe(draw["layouts"]))
                    result.errors = self.checker.errors(actual, expected, exact() or {})
        if moved_bytes(draw, wanted) >= capacity.LARGE_BYTES and self._device.type == "cuda":
            torch.cuda.empty_cache()
        if precise and result.errors is None:
            self._results.skip("precision", "the reference gives no finer result in float64")
        else:
            self._results.passed()
        return result

    def _ask_the_task(self, role: str, report: Json, draw: Json, seed: int) -> None:
        """GPU MODE's problems have their own checks. Those run in the reference's process, on a copy."""
        reference, own = self.workers["reference"], [one for one in report["outputs"] if "output" in one["label"]]
        for known in own:
            if known["device"] != self._device.type:
                raise Rejected("incorrect", f"returned a tensor on {known['device']}", output=known["label"])
        leaves = tensors.leaves(tensors.decode(report["tree"], itertools.repeat(torch.empty(0))), "output")
        is_tensor = {label: isinstance(leaf, torch.Tensor) for label, leaf in leaves}  # a number stays in the tree
        copies = [
            self.workers[role].outputs.read(known, torch.device("cpu")) for known in own if is_tensor[known["label"]]
        ]
        returned = {"tree": report["tree"], "layouts": reference.outputs.write(copies)}
        try:
            objection = reference.ask("object", draw=draw, returned=returned, seed=seed)["objection"]
        except Raised as raised:  # as for an output of another type or shape than it expects
            objection = raised.said
        if objection is not None:
            raise Rejected("incorrect", "fails the task's check", " ".join(objection.split())[:400], "task_check")

    def _call(self, worker: WorkerProcess, draw: Json, seed: int) -> Json:
        with worker.awake():
            worker.send("stage", draw=draw, seed=seed)
            worker.receive()
            began = time.perf_counter_ns()
            worker.send("call")
            worker.receive()
            outer_ns = time.perf_counter_ns() - began
            return {**worker.receive(), "outer_ns": outer_ns}

    def _read(self, role: str, layouts: dict[str, Json]) -> Outputs:
        """Reads a side's outputs. The reference's are copied, since its buffer is used again for float64."""
        found = {label: self.workers[role].outputs.read(known, self._device) for label, known in layouts.items()}
        needs_copy = role == "reference" and self._device.type == "cpu"
        return {label: tolerance.real(tensor.clone() if needs_copy else tensor) for label, tensor in found.items()}

    def _exactly(self, draw: Json, wanted: Json, seed: int) -> Outputs | None:
        if not self.has_room_for_float64:
            return None
        in_place = [known["view_of"] for known in wanted["outputs"] if known["label"].startswith("input")]
        try:
            answer = self.workers["reference"].ask("exactly", draw={**draw, "in_place": in_place}, seed=seed)
        except Raised as raised:
            if raised.has_broken_the_gpu:
                raised.problem += " when it was called in float64"
                raise
            self._results.warn(f"In float64 the reference {raised.problem}, so lower precision may pass.")
            return None
        return self._read("reference", {known["label"]: known for known in answer["outputs"]})

    @contextlib.contextmanager
    def _excused(self, is_optional: bool) -> Iterator[None]:
        try:
            yield
        except Raised as raised:
            if is_optional:
                raise Inapplicable(f"the reference or its inputs {raised.problem} for some") from raised
            raise

    @contextlib.contextmanager
    def _blaming(self, role: str, report: Json) -> Iterator[None]:
        try:
            yield
        except Rejected as rejected:
            rejected.subject = role if rejected.subject == "candidate" else rejected.subject
            if report.get("left_running"):
                rejected.problem += ", and left a thread running"
            raise
        except (LookupError, TypeError, ValueError) as error:
            forged = Rejected("invalid", "wrote into the harness's channel")
            forged.subject = role
            raise forged from error
