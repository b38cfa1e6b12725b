"""The loop: choose parents, ask for changes, measure them, and measure the winner again.

run.json is saved after every step, so the search goes on from wherever it was interrupted.
"""

import functools
import time
from dataclasses import dataclass, replace

from chisel.benchmark import history
from chisel.benchmark.inspect_source import SourceError
from chisel.model.bench import REJECTED
from chisel.model.message import Message, code_of
from chisel.model.progress import Progress
from chisel.model.run import Run
from chisel.model.search import Best, Variant
from chisel.optimize import prompt, selection
from chisel.optimize import protected_code as fixed
from chisel.optimize.principles import Principle
from chisel.optimize.proposers.base import Brief, Proposal, Proposer
from chisel.optimize.protected_code import ProtectedCode
from chisel.optimize.search_dir import ORIGINAL, SearchDir
from chisel.optimize.trials import Crashed, Trials
from chisel.report import run_files
from chisel.report.sections.variants import outcome

_MOST_CONFIRMATIONS = 3


@dataclass(frozen=True)
class Limits:
    proposals: int
    beam_width: int
    patience: int | None  # rounds
    minutes: float | None = None
    tokens: int | None = None


@dataclass
class Loop:
    run: Run
    folder: SearchDir
    trials: Trials
    proposer: Proposer
    fixed: ProtectedCode
    principles: list[Principle]
    instructions: str
    limits: Limits
    progress: Progress

    def __post_init__(self) -> None:
        assert self.run.search
        self._began = time.monotonic() - self.run.search.elapsed_s
        self._longest_wait_s = 0.0

    def go(self) -> None:
        variants = self.run.variants
        if not variants:
            variants.append(Variant(ORIGINAL, None, 0, "the original", str(self.folder.path(ORIGINAL))))
        self._measure()
        if variants[0].verdict in REJECTED:
            assert self.trials.last
            self.run.status, self.run.verdict, self.run.error = "rejected", variants[0].verdict, self.trials.last.error
            return
        while not (reason := self._round()):
            self._measure()
        self._measure()
        self.save(stopped_by=reason)
        self._confirm()

    def save(self, **changes: str) -> None:
        assert self.run.search
        counts = {
            name: sum(used)
            if (used := [count for one in self.run.variants if (count := getattr(one, name)) is not None])
            else None
            for name in ("input_tokens", "output_tokens")
        }
        spent = {"elapsed_s": round(time.monotonic() - self._began, 1), "gpu_cost_usd": self.trials.spent_usd}
        self.run.search = replace(self.run.search, **counts, **spent, **changes)  # type: ignore[arg-type]
        if last := self.trials.last:
            self.run.host, self.run.gpu = last.host, last.gpu
        run_files.save(self.run)

    def _round(self) -> str | None:
        """Runs one round, and returns the reason to stop if there is one."""
        variants, limits = self.run.variants, self.limits
        number = (len(variants) - 1) // limits.beam_width + 1
        done = (len(variants) - 1) % limits.beam_width  # of a round that was interrupted
        if limits.patience and not done and selection.rounds_without_gain(variants) >= limits.patience:
            return "no_gain" if len(variants) <= limits.proposals else "proposals"
        for parent in selection.parents(variants[: len(variants) - done], limits.beam_width)[done:]:
            if reason := self._limit_reached():
                return reason
            asked_at = time.monotonic()
            if not self._propose(parent, number):
                return "exhausted"
            self._longest_wait_s = max(self._longest_wait_s, time.monotonic() - asked_at)
            if variants[-1].verdict is None and not self.trials.can_afford_more(0):
                variants[-1] = replace(
                    variants[-1], verdict="inconclusive", problem="--max-cost left no time to measure it."
                )
                self.folder.record(variants[-1], None)
                return "cost"
            if variants[-1].verdict:
                self.progress.note(outcome(variants[-1]))
            elif self.trials.at_once > 1:
                self.trials.start(variants[-1].id)
            self._measure(leaving=self.trials.at_once - 1)
        return None

    def _limit_reached(self) -> str | None:
        limits, search = self.limits, self.run.search
        assert search
        reached = {
            "roofline": selection.is_near_floor(selection.ranked(self.run.variants)[0]),
            "proposals": len(self.run.variants) > limits.proposals,
            "time": limits.minutes and time.monotonic() - self._began >= 60 * limits.minutes,
            "tokens": limits.tokens and (search.input_tokens or 0) + (search.output_tokens or 0) >= limits.tokens,
            "cost": not self.trials.can_afford_more(self._longest_wait_s),
        }
        return next((reason for reason, is_reached in reached.items() if is_reached), None)

    def _propose(self, parent: Variant, number: int) -> bool:
        variants, name = self.run.variants, f"v{len(self.run.variants)}"
        asked = functools.cache(lambda: prompt.of(parent, variants, self.folder, self.principles))
        if self.proposer.writes_code:
            self.progress.note(f"Asking {self.proposer.name} for {name}, from {parent.id}")
        proposal = self.proposer.propose(
            Brief(name, parent, self.folder.source(parent.id), variants, self.instructions, asked)
        )
        if proposal is None:
            return False
        source = proposal.source and self.fixed.completed(proposal.source)
        problem = proposal.problem or self._objection(source or "")
        variant = _proposed(name, parent, number, proposal)
        variant = replace(
            variant, path=source and str(self.folder.path(name)), problem=problem, verdict=problem and "invalid"
        )
        self.folder.add(
            variant, source, {"reply.txt": proposal.reply, "prompt.md": asked() if self.proposer.writes_code else ""}
        )
        self.folder.record(variant, None)
        variants.append(variant)
        self.save()
        return True

    def _objection(self, source: str) -> str | None:
        """Returns the reason to reject a proposal, if one can be found without a GPU."""
        if names := self.fixed.changed(source):
            return f"It changes {', '.join(names)}, which the reference or the inputs depend on."
        code = fixed.fingerprint(source)
        twins = (
            one.id for one in self.run.variants if one.path and fixed.fingerprint(self.folder.source(one.id)) == code
        )
        return next((f"It is the same code as {name}." for name in twins), None)

    def _measure(self, leaving: int = 0) -> None:
        """Measures the variants that have no verdict yet, in order, except for the last few."""
        variants = self.run.variants
        waiting = [index for index, variant in enumerate(variants) if variant.verdict is None]
        for index in waiting[: max(0, len(waiting) - leaving)]:
            self.save()
            variant, run = self._tried(variants[index])
            if run and variant.id == ORIGINAL:
                self.run.warnings += [warning for warning in run.warnings if warning not in self.run.warnings]
            variants[index] = variant
            self.folder.record(variant, run)
            self.save()
            self.progress.note(outcome(variant))

    def _tried(self, variant: Variant, *, again: bool = False) -> tuple[Variant, Run | None]:
        """A crash that a variant causes becomes its verdict. Otherwise the search could never get past it."""
        try:
            run = self.trials.measure(variant.id, again=again)
        except (SourceError, Crashed) as error:
            if variant.id == ORIGINAL or (isinstance(error, SourceError) and error.typed != variant.path):
                raise
            message = Message.of(error.message)
            text, quote = (part.replace(str(variant.path), "The file") for part in (message.text, message.quote))
            return _rejected(variant, "invalid", message.replace_parts(text=text, quote=quote)), None
        return _judged(variant, run), run

    def _confirm(self) -> None:
        """Measures the winner again, since the best of many noisy measurements is too optimistic."""
        run, original = self.run, self.run.variants[0]
        run.best, run.verdict = Best(ORIGINAL, str(original.path), 1.0, time_ns=original.time_ns), "same"
        hopeful = [variant for variant in selection.ranked(run.variants) if variant.verdict == "faster"]
        for variant in hopeful[:_MOST_CONFIRMATIONS]:
            self.progress.note(f"Measuring {variant.id} again, on fresh inputs")
            again = self._tried(variant, again=True)[0]
            if again.verdict == "faster" and again.speedup:
                run.best = Best(variant.id, str(variant.path), again.speedup, again.low, again.high, again.time_ns)
                run.verdict = "faster"
                break
            run.warnings.append(f"{variant.id} did not hold up: measured again, it was {again.verdict}.")
            again = replace(again, bottleneck=variant.bottleneck)
            run.variants[run.variants.index(variant)] = again
            self.folder.record(again, None)
        run.status, run.speedup = "ok", run.best.speedup


def _proposed(name: str, parent: Variant, number: int, proposal: Proposal) -> Variant:
    counts = {"input_tokens": proposal.input_tokens, "output_tokens": proposal.output_tokens}
    return Variant(name, parent.id, number, proposal.idea, None, constants=proposal.constants, **counts)  # type: ignore[arg-type]


def _rejected(variant: Variant, verdict: str, problem: str | None) -> Variant:
    return replace(variant, verdict=verdict, problem=problem, speedup=None, low=None, high=None, time_ns=None)


def _judged(variant: Variant, run: Run) -> Variant:
    assert run.bench
    if run.verdict in REJECTED:
        return _rejected(variant, str(run.verdict), run.error.message if run.error else None)
    shares = [case.share_of_peak_pct for case in run.bench.cases]
    causes = [kernel.findings[0].cause for kernel in run.kernels if kernel.findings]
    variant = replace(
        variant,
        time_ns=history.time_ns_of(run.bench),
        share_of_peak_pct=min(filter(None, shares)) if all(shares) else None,
        bottleneck=next(iter(causes), None),
    )
    if variant.id == ORIGINAL:
        return replace(variant, verdict="correct", speedup=1.0)
    whole = run.bench.speedup
    assert whole
    doubt = next((warning for warning in run.warnings if code_of(warning) == "host_time_doubt"), None)
    return replace(variant, verdict=run.verdict, speedup=whole.ratio, low=whole.low, high=whole.high, problem=doubt)
