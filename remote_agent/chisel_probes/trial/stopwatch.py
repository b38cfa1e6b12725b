"""Times a program's lasting steps. $CHISEL_TRIAL names the JSON that chisel_agent/steps/try_fixes/trial.py wrote.

A step ends with the first optimizer's step. In a program that has no optimizer, it ends with a call of the model.
In one that only replays a CUDA graph of its own, it ends with the replay.
"""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import sys
import time
import weakref
from typing import Any

from chisel_probes.torch_import import after_import
from chisel_probes.trial import hooks
from chisel_probes.trial.epochs import Epochs
from chisel_probes.trial.results import Results
from chisel_probes.trial.survey import Survey

_WARM_UP, _LEAST_STEPS = 3, 5
_MOST_RESTARTS = 12  # a program that compiles for ever is timed with that
_MOST_MISSED = 2  # epochs that had too few lasting steps, after which a whole one is timed
_PATIENCE_S = 30
_DRAINING = 0.05  # the share of the timed steps that may have come from batches that lay ready


class Stopwatch:
    def __init__(self, torch: Any, order: dict[str, Any]) -> None:
        self._torch, self._order, self._process = torch, order, os.getpid()
        self._results = Results(torch, order["other_seed"], order["weight_bits"])
        self._survey = Survey(torch, order["root"], order["may_compile"]) if order["is_survey"] else None
        self._pacer: Any = None  # the optimizer, model or graph whose calls are the steps
        self._is_training: bool = order["is_training"]
        self._loaders: weakref.WeakSet[Any] = weakref.WeakSet()
        self._marks: list[tuple[float, Any]] = []  # when each step ended: on the host, and as an event of the GPU's
        self._first, self._restarts, self._graphs, self._ready = _WARM_UP, 0, 0, 0
        self._timed: tuple[int, int] | None = None  # the longest stretch of marks that is fit to be timed
        self._whole_epochs: int | None = order["epochs"]  # how many to time. With 0, this trial finds out
        self._prefetched = self._epochs_timed = self._compilations = 0
        self._epochs = Epochs(torch, lambda: len(self._marks) - 1)
        self._replayed: tuple[Any, int] | None = None  # the last graph, and the number of steps before it
        self._graph: Any = None  # the one that was once taken for the pacer
        hooks.after(torch.cuda.CUDAGraph, "replay", self._on_replay)
        self._calls = hooks.ModelCalls(torch, self._on_model)
        hooks.force_arguments(order["overrides"])
        hooks.after(torch.optim.Optimizer, "__init__", self._on_optimizer)
        hooks.after(torch.utils.data.dataloader._MultiProcessingDataLoaderIter, "__init__", self._loaders.add)
        optimizers = sys.modules["torch.optim.optimizer"]
        optimizers.register_optimizer_step_pre_hook(hooks.uncompiled(torch, self._before_update))
        optimizers.register_optimizer_step_post_hook(hooks.uncompiled(torch, self._after_update))
        atexit.register(self._report)

    def _on_optimizer(self, optimizer: Any) -> None:
        if not self._is_training:
            self._is_training = True
            self._results.forget()
            self._start_over(None)

    def _on_replay(self, graph: Any) -> None:
        is_repeated = self._replayed == (graph, len(self._marks))  # with no step between
        if is_repeated and not (self._graph or hooks.compiled_graphs()):
            self._graph = graph
            self._start_over(graph)
        self._replayed = graph, len(self._marks)
        if self._pacer is graph:
            self._end_step(graph)

    def _start_over(self, pacer: Any) -> None:
        self._pacer, self._marks, self._timed, self._first = pacer, [], None, _WARM_UP
        self._epochs.forget()
        if self._survey:
            self._survey.forget()

    def _on_model(self, model: Any, inputs: object, call: Any) -> Any:
        if os.getpid() != self._process or (self._is_training and not self._torch.is_grad_enabled()):
            return call()  # a loader's worker, or an evaluation
        output = self._results.observe(model, inputs, call)
        if self._survey:
            self._survey.on_model(model, output)
        if not self._is_training:
            if self._pacer is None and (decoder := hooks.decoder_of(model)) is not None:
                self._pacer = decoder
                self._epochs.follow_generate(decoder)
            if model is self._pacer and self._epochs.are_generations:
                self._epochs.before_step(makes_a_token=hooks.generator() is model)
            if model is self._pacer and not self._survey and len(self._marks) == _WARM_UP - 1:
                self._calls.keep_to(model)
            self._end_step(model)
        return output

    def _before_update(self, optimizer: Any, *_: object) -> None:
        self._results.observe_gradients(optimizer)
        if self._survey:
            self._survey.on_update(optimizer)

    def _after_update(self, optimizer: Any, *_: object) -> None:
        if self._pacer is None and not self._survey:
            self._calls.stop()
        self._end_step(optimizer)

    def _end_step(self, pacer: Any) -> None:
        if self._graph and self._pacer is self._graph and pacer is not self._graph:
            self._start_over(pacer)  # the graph's replays were a warm-up, or part of a step
        self._pacer = pacer if self._pacer is None else self._pacer
        cuda, event = self._torch.cuda, None
        if pacer is not self._pacer or (cuda.is_initialized() and cuda.is_current_stream_capturing()):
            return
        if cuda.is_initialized():  # the host runs ahead, and waiting for the GPU would change the step
            event = cuda.Event(enable_timing=True)
            event.record()
        self._marks.append((time.time(), event))
        if self._survey:
            self._survey.on_step()
        if self._has_enough():
            self._report(is_stopped=True)
            os._exit(0)  # without the program's own exit handlers, which may save or upload

    def _has_enough(self) -> bool:
        last = len(self._marks) - 1
        if self._survey:
            # A program may evaluate its model before it makes its optimizer.
            may_yet_train = self._order["may_train"] and not self._is_training
            return last >= _WARM_UP + _LEAST_STEPS and not (
                may_yet_train and time.time() - self._marks[0][0] < _PATIENCE_S
            )
        if (graphs := hooks.compiled_graphs()) != self._graphs:
            self._graphs, self._compilations = graphs, self._compilations + 1
            self._restart(last + _WARM_UP)
        return self._has_lasting_steps(last) if self._whole_epochs is None else self._has_whole_epochs()

    def _has_whole_epochs(self) -> bool:
        bounds, wanted = self._epochs.bounds(self._first), self._whole_epochs or 0
        if len(bounds) > max(1, wanted):
            self._timed, self._epochs_timed = (bounds[0], bounds[-1]), len(bounds) - 1
            if wanted or self._is_long_enough():
                return True
        is_slow = not (wanted or self._epochs.are_generations) and time.time() - self._marks[0][0] > _PATIENCE_S
        return is_slow or self._epochs.are_overdue()

    def _has_lasting_steps(self, last: int) -> bool:
        # What happens between epochs would fall into one version's time and not into another's.
        if self._epochs.has_just_begun():
            if self._timed:
                return True
            if self._epochs.ended < _MOST_MISSED:
                self._first = last + max(_WARM_UP, self._prefetched)
            else:
                self._whole_epochs = 1
            return False
        loaders = list(self._loaders)
        if (prefetched := max(map(_prefetched, loaders), default=0)) > self._prefetched:
            self._prefetched = prefetched
            self._restart(max(self._first, last + prefetched))
        if last == self._first:
            self._ready = sum(map(_ready, loaders))
        # Workers deliver in bursts, so only whole rounds of them count.
        count, workers = last - self._first, max((loader._num_workers for loader in loaders), default=1)
        if count < _LEAST_STEPS or count % workers:
            return False
        ready = sum(map(_ready, loaders))
        if self._ready - ready > max(1, _DRAINING * count) and self._restarts < _MOST_RESTARTS:
            if self._timed is None:
                self._restart(last)
                self._ready = ready
            return self._timed is not None  # as at the end of an epoch, when the last batches lie ready
        self._timed = self._first, last
        return self._is_long_enough() and count >= 2 * self._prefetched

    def _is_long_enough(self) -> bool:
        first, last = self._timed or (0, 0)
        return last - first >= _LEAST_STEPS and bool(
            self._marks[last][0] - self._marks[first][0] >= self._order["seconds"]
        )

    def _restart(self, first: int) -> None:
        if self._restarts < _MOST_RESTARTS:
            self._first, self._timed, self._restarts = first, None, self._restarts + 1

    def _report(self, is_stopped: bool = False) -> None:
        if os.getpid() != self._process or len(self._marks) < 2:
            return
        if not is_stopped and self._whole_epochs is not None:
            self._has_whole_epochs()  # the last one may have ended with the program
        cuda = self._torch.cuda
        found: dict[str, Any] = {"is_stopped": is_stopped, "prefetched": self._prefetched}
        found.update(is_training=self._is_training, compilations=self._compilations)
        steps_s = sorted(later[0] - earlier[0] for earlier, later in zip(self._marks, self._marks[1:]))
        found["has_short_epochs"] = self._epochs.are_short(max(1e-6, steps_s[len(steps_s) // 2]))
        if cuda.is_initialized():
            cuda.synchronize()
            found["peak_memory_bytes"] = cuda.max_memory_allocated()
        if self._timed and (step_s := self._step_s(*self._timed)):
            first, last = self._timed
            found.update(step_s=step_s, steps=last - first, epochs=self._epochs_timed)
            found["lasting_from"] = self._marks[first][0] - first * step_s
            found["is_first_generation"] = self._epochs.are_generations and self._epochs.is_in_the_first(last)
        found.update(results=self._results.sampled(), survey=self._survey and self._survey.symptoms())
        _write(self._order["report"], found)

    def _step_s(self, first: int, last: int) -> float | None:
        seconds, steps, calls = self._seconds(first, last), last - first, self._epochs_timed
        wanted: int = self._order["steps"] or steps
        if not (self._epochs.are_generations and calls) or steps == wanted:
            return seconds / steps
        if steps == calls:
            return None
        # Rounding can move the end of a text. Each call's prompt is therefore spread over the original's tokens.
        prompts_s = sum(self._seconds(end, end + 1) for end in self._epochs.bounds(first)[:calls])
        return (prompts_s + (seconds - prompts_s) / (steps - calls) * (wanted - calls)) / wanted

    def _seconds(self, first: int, last: int) -> float:
        (began, on_the_gpu), (ended, later) = self._marks[first], self._marks[last]
        return float(on_the_gpu.elapsed_time(later)) / 1e3 if on_the_gpu and later else ended - began


def _prefetched(loader: Any) -> int:
    count: int = loader._num_workers * loader._prefetch_factor
    return count


def _ready(loader: Any) -> int:
    """How many batches a DataLoader's workers have finished, that the program has not taken."""
    with contextlib.suppress(AttributeError, NotImplementedError, OSError, ValueError):
        return int(loader._data_queue.qsize() + sum(len(task) == 2 for task in loader._task_info.values()))
    return 0


def _write(path: str, report: dict[str, Any]) -> None:
    with open(path + ".draft", "w") as file:
        json.dump(report, file)
    os.replace(file.name, path)


def _stop_outside_the_copy(order: dict[str, Any]) -> None:
    """After a `cd` to an absolute path, the user's own script would run, with no fixes and among their own files."""
    script = os.path.realpath(hooks.main_script())
    is_theirs = os.path.basename(script) in order["script_names"] and "-packages/" not in script
    if is_theirs and not script.startswith(os.path.realpath(order["root"]) + "/"):
        _write(order["report"], {"is_stopped": True, "outside": script})
        os._exit(1)


def _attach(torch: Any, order: dict[str, Any]) -> None:
    _stop_outside_the_copy(order)  # under `python -m`, the script is known only by now
    hooks.seed(torch, 0)
    if os.environ.get("RANK", "0") == "0":
        Stopwatch(torch, order)
    else:
        hooks.force_arguments(order["overrides"])


def install() -> None:
    with open(os.environ["CHISEL_TRIAL"]) as file:
        order = json.load(file)
    _stop_outside_the_copy(order)
    after_import(lambda torch: _attach(torch, order), "timing the steps")
