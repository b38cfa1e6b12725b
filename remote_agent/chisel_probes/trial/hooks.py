"""The ways in which a trial gets between an unedited program and PyTorch."""

from __future__ import annotations

import functools
import importlib
import random
import sys
import threading
import traceback
from types import MethodType
from typing import Any, Callable


class ModelCalls:
    """Reports each call of an outermost module that has parameters. Within that call PyTorch is as it was.

    A module that a DataLoader calls is a transform, and is left out: with workers, its calls would be elsewhere.
    """

    def __init__(self, torch: Any, report: Callable[[Any, object, Callable[[], Any]], Any]) -> None:
        self._module, self._real, self._is_on = torch.nn.Module, torch.nn.Module.__call__, True
        self._is_loading = False  # whether the main thread is drawing a batch
        self._follow_loaders(torch.utils.data.dataloader._BaseDataLoaderIter)
        real = self._real

        def call(module: Any, *arguments: Any, **named: Any) -> Any:
            if is_compiling(torch):
                return real(module, *arguments, **named)
            return observed(module, MethodType(real, module), *arguments, **named)

        def observed(module: Any, run: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
            if torch.utils.data.get_worker_info():  # a loader's worker would pay for this hook with every sample
                self.stop()
                return run(*arguments, **named)
            if self._is_loading or not _is_main_thread() or next(module.parameters(), None) is None:
                return run(*arguments, **named)
            self._module.__call__ = real
            try:
                return report(module, (arguments, named), lambda: run(*arguments, **named))
            finally:
                self._module.__call__ = call if self._is_on else real

        @functools.wraps(real_compile := torch.compile)
        def compile_call(model: Any = None, **options: Any) -> Any:
            """Hugging Face's `generate` compiles `model.__call__`, and the compiler would leave our report out."""
            if getattr(model, "__func__", None) is not call:
                return real_compile(model, **options)
            module = model.__self__
            return functools.partial(observed, module, real_compile(MethodType(real, module), **options))

        self._module.__call__, torch.compile = call, compile_call

    def _follow_loaders(self, iterator: Any) -> None:
        real = iterator.__next__

        @functools.wraps(real)
        def next_batch(batches: Any) -> Any:
            if self._is_loading or not _is_main_thread():
                return real(batches)
            self._is_loading = True
            try:
                return real(batches)
            finally:
                self._is_loading = False

        iterator.__next__ = next_batch

    def keep_to(self, model: Any) -> None:
        """Called within a report, it leaves only this model's class hooked.

        Replacing a method of Module visits its every subclass, which with Transformers costs 0.3 ms a step.
        """
        if type(model).__call__ is self._real:
            self._module = type(model)

    def stop(self) -> None:
        self._module.__call__, self._is_on = self._real, False


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def is_compiling(torch: Any) -> bool:
    if hasattr(torch, "compiler") and hasattr(torch.compiler, "is_compiling") and torch.compiler.is_compiling():
        return True
    # Older compilers also call modules for real, on fake tensors.
    context = getattr(getattr(torch, "_guards", None), "TracingContext", None)
    return bool(context and hasattr(context, "try_get") and context.try_get())


def generator() -> Any:
    """Returns the object whose method `generate` is running, or None."""
    frames = (frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "generate")
    owners = (frame.f_locals.get("self") for frame in frames)
    return next((owner for owner in owners if callable(getattr(type(owner), "generate", None))), None)


def decoder_of(model: Any) -> Any:
    """Returns the model that `generate` calls for each token, if this call is of that one or of its encoder."""
    found = generator()
    return found if found is model or getattr(getattr(found, "config", None), "is_encoder_decoder", False) else None


def main_script() -> str:
    """Python sets `__main__.__file__` after its start-up, and removes it again before it exits."""
    return str(getattr(sys.modules["__main__"], "__file__", None) or sys.argv[0])


def compiled_graphs() -> int:
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return int(counters.get("stats", {}).get("unique_graphs", 0))


def uncompiled(torch: Any, hook: Callable[..., None]) -> Callable[..., None]:
    """An optimizer's step may be compiled, and its hooks must then still run as they are."""

    def call(*arguments: Any) -> None:
        (torch.compiler.disable(hook) if is_compiling(torch) else hook)(*arguments)

    return call


def after(owner: Any, name: str, action: Callable[[Any], object]) -> None:
    """Calls `action` with the object whenever this method of it has returned."""
    real = getattr(owner, name)

    @functools.wraps(real)
    def method(self: Any, *arguments: Any, **named: Any) -> Any:
        result = real(self, *arguments, **named)
        action(self)
        return result

    setattr(owner, name, method)


def force_arguments(overrides: dict[str, dict[str, Any]]) -> None:
    """Makes every object of these classes with these keyword arguments."""
    for path, forced in overrides.items():
        module, _, name = path.rpartition(".")
        _force(getattr(importlib.import_module(module), name), forced)


def _force(kind: Any, forced: dict[str, Any]) -> None:
    real = kind.__init__

    @functools.wraps(real)
    def initialise(self: Any, *arguments: Any, **named: Any) -> None:
        by_position = real.__code__.co_varnames[1 : 1 + min(len(arguments), real.__code__.co_argcount - 1)]
        given = [forced.get(name, value) for name, value in zip(by_position, arguments)]
        others = {name: value for name, value in forced.items() if name not in by_position}
        real(self, *given, *arguments[len(given) :], **{**named, **others})

    kind.__init__ = initialise


def seed(torch: Any, number: int) -> None:
    """A program that sets no seed then has the same weights and batches in every trial. Its own seeds come later."""
    random.seed(number)
    torch.manual_seed(number)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(number)
