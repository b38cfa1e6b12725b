"""Measures variants on the target, each as a run of `bench`, and keeps count of what that costs."""

import contextlib
import math
import os
import time
from dataclasses import replace
from pathlib import Path

from chisel import pipeline, project, targets
from chisel.errors import ChiselError, TargetError, UsageError
from chisel.optimize import claude
from chisel.optimize.folder import ORIGINAL, Folder
from chisel.progress import Progress
from chisel.records import Request, Run, epoch

_LEAST_MEASUREMENT_S = 30


def check_secrets(request: Request, *, allow_main_token: bool) -> None:
    """For a search that runs code which the user has not read."""
    keys = {os.environ.get(name) for name in claude.KEYS} - {None, ""}
    if named := [name for name, value in request.env.items() if name in claude.KEYS or value in keys]:
        raise UsageError(f"{named[0]} would take the model's key to the target.", "Leave it out of -e and chisel.yaml.")
    target = targets.choose(request.host, request.gpu_type)
    if isinstance(target, targets.Cloud) and not allow_main_token:
        from chisel.cloud import account, ledger

        payer = account.for_droplet(target.name)
        if "main_token" in (
            payer.protection,
            *(record.protection for record in ledger.records() if payer.may_use(record)),
        ):
            raise UsageError(
                "Generated code would run as root on a droplet that holds your main DigitalOcean token.",
                "Run `chisel configure --cleanup-token TOKEN` first, or accept that with --allow-main-token.",
            )


class Trials:
    def __init__(self, request: Request, folder: Folder, progress: Progress, spent_usd: float | None) -> None:
        self._request, self._folder, self._progress = request, folder, progress
        self._home = project.find(Path(request.cwd))
        self._earlier_usd = spent_usd
        self._spans: dict[str, tuple[float, float, float]] = {}  # for each droplet: its price, since, and until
        self._longest_s = 0.0
        self.last: Run | None = None

    def measure(self, variant_id: str, *, again: bool = False) -> Run:
        """A run with a verdict. One that an interrupted search had started is taken up."""
        root, began = self._folder.results(variant_id, again=again), time.monotonic()
        run = self._folder.latest(root)
        if run and run.job:
            run = pipeline.attach(run, self._progress)
        if run is None or run.verdict is None:
            run = pipeline.execute(self._request_for(variant_id, root, again), self._progress, self._home)
            self._note(run, time.monotonic() - began)
        if run.verdict is None:
            assert run.error
            failure = (TargetError if run.status in ("target_failed", "lost") else ChiselError)(
                run.error.message, run.error.hint
            )
            failure.status = run.status
            raise failure
        self.last = run
        return run

    def _request_for(self, variant_id: str, root: Path, again: bool) -> Request:
        request, folder, contest = self._request, self._folder, self._request.contest
        assert contest
        contest = replace(
            contest,
            candidate=str(folder.path(variant_id)),
            reference=str(folder.reference),
            baseline=None if variant_id == ORIGINAL else str(folder.path(ORIGINAL)),
            variant_of=contest.candidate,
            explain=contest.explain and not again,
            seed=None if again else contest.seed,
        )
        request = pipeline.as_contest(request, contest)
        return replace(request, output_dir=str(root), down=False, max_cost_usd=self._left_usd())

    def _note(self, run: Run, took_s: float) -> None:
        if droplet := run.droplet:
            since = self._spans.get(droplet.name, (0, epoch(droplet.charged_from)))[1]
            until = time.time() if droplet.destroyed else epoch(droplet.ends_at or droplet.deadline)
            took_s = sum(step["wall_s"] or 0 for step in run.steps)  # without the boot
            self._spans[droplet.name] = (droplet.price_per_hour_usd, since, until)
        self._longest_s = max(self._longest_s, took_s)

    @property
    def spent_usd(self) -> float | None:
        """With the time in which a droplet waits for the proposer."""
        spans = (
            price * max(0.0, min(until, time.time()) - since) / 3600 for price, since, until in self._spans.values()
        )
        return round(sum(spans, self._earlier_usd or 0.0), 4) if self._spans else self._earlier_usd

    def _left_usd(self) -> float | None:
        cap_usd = self._request.max_cost_usd
        return cap_usd and max(1e-4, math.floor((cap_usd - (self.spent_usd or 0)) * 1e4) / 1e4)

    def can_afford_more(self) -> bool:
        """One more variant, the winner's second measurement, and the time that a capped droplet keeps for its end."""
        price = max((price for price, _, _ in self._spans.values()), default=0.0)
        needed_s = 2 * max(self._longest_s, _LEAST_MEASUREMENT_S) / 0.7
        return (self._left_usd() or math.inf) > price * needed_s / 3600

    def finish(self) -> str | None:
        """--down, for the search as a whole. Returns what went wrong."""
        if not self._request.down:
            return None
        from chisel.cloud import ledger

        live = {record.name for record in ledger.records()}
        with contextlib.suppress(KeyboardInterrupt):
            for name in live & self._spans.keys():
                ending = Request(self._request.cwd, command=("true",), host=name, down=True)
                try:
                    ending = replace(ending, output_dir=str(self._folder.of(ORIGINAL) / "down"))
                    if error := pipeline.execute(ending, self._progress, project.Project(Path(ending.cwd))).error:
                        return error.message
                except UsageError:
                    continue  # it has gone by itself
                except ChiselError as failure:
                    return failure.message
                price, since, _ = self._spans[name]
                self._spans[name] = (price, since, time.time())
        return None
