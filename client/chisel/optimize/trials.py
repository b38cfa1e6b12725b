"""Measures variants on the target, each as a run of `bench`, and keeps count of what that costs."""

import contextlib
import math
import os
import time
from dataclasses import replace
from pathlib import Path

from chisel import pipeline, project
from chisel.benchmark import workload
from chisel.errors import ChiselError, UsageError
from chisel.model.codec import epoch
from chisel.model.message import code_of
from chisel.model.progress import Progress
from chisel.model.request import Request
from chisel.model.run import Run
from chisel.model.target import Target
from chisel.optimize.proposers import claude
from chisel.optimize.search_dir import ORIGINAL, SearchDir
from chisel.pipeline import choose_target

_LEAST_MEASUREMENT_S = 30


def check_secrets(request: Request, *, allow_main_token: bool) -> None:
    """For a search that runs code which the user has not read."""
    keys = {os.environ.get(name) for name in claude.KEYS} - {None, ""}
    if named := [name for name, value in request.env.items() if name in claude.KEYS or value in keys]:
        raise UsageError(f"{named[0]} would take the model's key to the target.", "Leave it out of -e and chisel.yaml.")
    target = choose_target.choose(request.host, request.gpu_type)
    if isinstance(target, choose_target.Cloud) and not allow_main_token:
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


class Crashed(ChiselError):
    """The harness itself ended, perhaps because of the variant."""


class Trials:
    def __init__(
        self, request: Request, folder: SearchDir, progress: Progress, droplets: dict[str, list[float]]
    ) -> None:
        """It keeps `droplets` up to date."""
        self._request, self._folder, self._progress, self._spans = request, folder, progress, droplets
        self._home = project.find(Path(request.cwd))
        self._longest_s = 0.0
        self.last: Run | None = None
        target = choose_target.choose(request.host, request.gpu_type)
        self.at_once = target.spread if isinstance(target, Target) else 1

    def start(self, variant_id: str) -> None:
        """Starts measuring while the next variant is proposed. Errors are ignored, since `measure` meets them again."""
        request = self._request_for(variant_id, self._folder.results(variant_id), again=False)
        with contextlib.suppress(ChiselError):
            pipeline.execute(replace(request, detach=True), self._progress, self._home)

    def measure(self, variant_id: str, *, again: bool = False) -> Run:
        """Returns a run with a verdict. It resumes a run that an interrupted search had started."""
        root = self._folder.results(variant_id, again=again)
        run = self._folder.latest(root)
        try:
            if run and run.job:
                run = pipeline.attach(run, self._progress)
            if run is None or run.verdict is None:
                run = pipeline.execute(self._request_for(variant_id, root, again), self._progress, self._home)
        except UsageError as error:
            raise self._in_its_own_words(error) from error
        finally:
            if latest := self._folder.latest(root):
                self._note(latest)
        if run.verdict is None:
            assert run.error
            failure = (Crashed if run.status == "program_failed" else ChiselError)(run.error.message, run.error.hint)
            failure.status = run.status
            raise self._in_its_own_words(failure)
        self.last = run
        return run

    def _in_its_own_words(self, error: ChiselError) -> ChiselError:
        """Rewords a cost error for the whole search, since a run knows only the amount that was left for it."""
        if code_of(error.message) != "max_cost":
            return error
        return UsageError(
            f"--max-cost {self._request.max_cost_usd:g} does not cover the next measurement.", "Raise it."
        )

    def _request_for(self, variant_id: str, root: Path, again: bool) -> Request:
        request, folder, bench_request = self._request, self._folder, self._request.bench_request
        assert bench_request
        bench_request = replace(
            bench_request,
            candidate=str(folder.path(variant_id)),
            reference=str(folder.reference),
            baseline=None if variant_id == ORIGINAL else str(folder.path(ORIGINAL)),
            variant_of=bench_request.candidate,
            explain=bench_request.explain and not again,
            seed=None if again else bench_request.seed,
        )
        request = workload.as_benchmark(request, bench_request)
        return replace(request, output_dir=str(root), down=False, max_cost_usd=self._left_usd())

    def _note(self, run: Run) -> None:
        if droplet := run.droplet:
            since = self._spans.get(droplet.name, [0, epoch(droplet.charged_from)])[1]
            until = time.time() if droplet.destroyed else epoch(droplet.ends_at or droplet.deadline)
            self._spans[droplet.name] = [droplet.price_per_hour_usd, since, until]
        self._longest_s = max(self._longest_s, sum(step["wall_s"] or 0 for step in run.steps))

    @property
    def spent_usd(self) -> float | None:
        """Includes the time in which a droplet waits for the proposer, or for an interrupted search to resume."""
        now = time.time()
        spans = [price * max(0.0, min(until, now) - since) / 3600 for price, since, until in self._spans.values()]
        return round(sum(spans), 4) if spans else None

    def _left_usd(self) -> float | None:
        cap_usd = self._request.max_cost_usd
        return cap_usd and max(1e-4, math.floor((cap_usd - (self.spent_usd or 0)) * 1e4) / 1e4)

    def can_afford_more(self, wait_s: float) -> bool:
        """Whether the budget covers that wait, one more variant, the winner's second run and the cap's reserve."""
        price = max((price for price, _, _ in self._spans.values()), default=0.0)
        needed_s = wait_s + 2 * max(self._longest_s, _LEAST_MEASUREMENT_S) / 0.7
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
                self._spans[name][-1] = time.time()
        return None
