"""One round: the reference draws inputs, every side is called on its own copy, and the outputs are examined."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import time
from dataclasses import dataclass
from typing import Iterator

import torch

from chisel_probes.bench import tensors, tolerance
from chisel_probes.bench.compare_outputs import Examiner, Outputs, check_form
from chisel_probes.bench.findings import Findings, Json, Rejected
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


def derived_seed(secret: str) -> int:
    return int(hashlib.sha256(secret.encode()).hexdigest()[:15], 16)


class Bout:
    """The rounds of one case. Seeds come from a secret that no worker has, so none can foresee its inputs."""

    def __init__(
        self, order: Json, case: Json, hands: dict[str, WorkerProcess], findings: Findings, secret: int
    ) -> None:
        self.case, self.hands, self._findings = case, hands, findings
        self._device, self.examiner = torch.device(order["device"]), Examiner(order, findings)
        self._secret, self._count = f"{secret} {case['name']}", 0

    def seed(self) -> int:
        self._count += 1
        return derived_seed(f"{self._secret} {self._count}")

    def prepare(self) -> None:
        init = self.hands["reference"].ask("init_inputs")
        answers = {role: hand.ask("prepare", dtype=self.case["dtype"], init=init) for role, hand in self.hands.items()}
        if uniform := answers["reference"]["uniform"]:
            self._findings.warn(
                f"{', '.join(uniform[:3])} of the model is all ones or zeros, so a kernel that ignored it would pass. "
                "Give it random values in both models."
            )

    def play(
        self, stage: str, kind: str, roles: list[str], shape: list[int] | None = None, precise: bool = False
    ) -> Round:
        """`roles` are called in that order. The reference must be among them."""
        is_optional = stage != "timed" and (kind != "standard" or shape is not None)
        self._findings.at(stage, self.case["name"])
        with self._excused(is_optional):
            asked = {"shape": shape or self.case["shape"], "dtype": self.case["dtype"], "kind": kind}
            draw = self.hands["reference"].ask("draw", **asked, seed=self.seed())
        if "not_applicable" in draw:
            raise Inapplicable(draw["not_applicable"])
        self._findings.at(stage, _KINDS[kind] + tensors.describe(draw["layouts"]))
        played, seed = Round(draw, {}), self.seed()
        for role in roles:
            with self._excused(is_optional and role == "reference"):
                played.reports[role] = self._call(self.hands[role], draw, seed)
        wanted = played.reports["reference"]
        expected = self._read("reference", {known["label"]: known for known in wanted["outputs"]})
        self.examiner.learn(kind, draw, expected, is_usual_shape=shape is None)
        exact = functools.lru_cache(maxsize=None)(lambda: self._exactly(draw, wanted, seed))
        for role in (role for role in roles if role == "candidate" or (role, kind) == ("baseline", "standard")):
            with self._blaming(role, played.reports[role]):
                actual = self._read(role, check_form(played.reports[role], wanted))
                self.examiner.examine(kind, actual, expected, exact)
                if precise and role == "candidate":
                    self._findings.at("precision", tensors.describe(draw["layouts"]))
                    played.errors = self.examiner.errors(actual, expected, exact() or {})
        if precise and played.errors is None:
            self._findings.skip("precision", "the reference gives no finer result in float64")
        else:
            self._findings.passed()
        return played

    def _call(self, hand: WorkerProcess, draw: Json, seed: int) -> Json:
        with hand.awake():
            hand.tell("stage", draw=draw, seed=seed)
            hand.hear()
            began = time.perf_counter_ns()
            hand.tell("call")
            hand.hear()
            outer_ns = time.perf_counter_ns() - began
            return {**hand.hear(), "outer_ns": outer_ns}

    def _read(self, role: str, layouts: dict[str, Json]) -> Outputs:
        """The reference's are copied, since its arena is used again for float64."""
        found = {label: self.hands[role].outputs.read(known, self._device) for label, known in layouts.items()}
        needs_copy = role == "reference" and self._device.type == "cpu"
        return {label: tolerance.real(tensor.clone() if needs_copy else tensor) for label, tensor in found.items()}

    def _exactly(self, draw: Json, wanted: Json, seed: int) -> Outputs | None:
        in_place = [known["view_of"] for known in wanted["outputs"] if known["label"].startswith("input")]
        try:
            answer = self.hands["reference"].ask("exactly", draw={**draw, "in_place": in_place}, seed=seed)
        except Raised:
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
