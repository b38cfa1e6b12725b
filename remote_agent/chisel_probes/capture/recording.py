"""Writes down the PyTorch functions that a module calls, and checks that they give the module's result."""

from __future__ import annotations

import dataclasses
import gc
import inspect
import itertools
import keyword
import re
from typing import Any, Callable, Iterator

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from chisel_probes.capture import source
from chisel_probes.capture.source import Unwritable
from chisel_probes.trial.survey import allows_tf32

_RANDOM = re.compile(r"rand.*|bernoulli_?|multinomial|poisson|gumbel_softmax|(normal|uniform|exponential)_?")
# Their results reach Python or decide a shape, so other values would lead to other calls.
_BY_VALUE = re.compile(
    r"item|tolist|numpy|equal|allclose|is_nonzero|__(bool|int|float|index|array|contains)__"
    r"|nonzero|argwhere|masked_select|unique.*"
)
_CHANGES = re.compile(r"__setitem__|\w*[^_]_")
_REPLAY_TOLERANCE = 0.02  # the same kernels run, but atomics add in another order


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple, dict)):
        for part in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(part)
    elif dataclasses.is_dataclass(value):
        yield from tensors_in([getattr(value, one.name) for one in dataclasses.fields(value)])


def record(module: Any, arguments: tuple[Any, ...], named: dict[str, Any], run: Callable[[], Any]) -> tuple[Any, Any]:
    """Returns the call's result, and either its source or the `problem` that prevents one."""
    with _Recording(module, arguments, named) as recording:
        result = run()
    try:
        return result, recording.finish(list(tensors_in(result)))
    except Unwritable as error:
        return result, {"problem": str(error)}


class _Recording(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, module: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
        super().__init__()
        parameters = inspect.signature(module.forward).parameters.values()
        places = [one.name for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD]
        given = [*zip(itertools.chain(places, itertools.repeat("x")), arguments), *named.items()]
        given = [(name, one) for name, value in given for one in tensors_in(value)]
        # Any other tensor that turns up was made where we cannot see.
        self._earlier = WeakIdKeyDictionary()
        held = (("held", one) for one in gc.get_objects() if issubclass(type(one), torch.Tensor))
        for name, one in itertools.chain(held, module.named_buffers(), module.named_parameters(), given):
            self._earlier[one] = name
        self._names, self._count = WeakIdKeyDictionary(), itertools.count(1)
        self._inputs: dict[str, torch.Tensor] = {}  # as they were before the call
        self._makers: dict[str, str] = {}
        self._lines: list[tuple[str | None, str]] = []  # each with the autocast that it ran under
        self._problem: Unwritable | None = None
        self._had_dropout = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        args, kwargs, had_dropout = _without_dropout(name, list(args), dict(kwargs or {}))
        self._had_dropout |= had_dropout
        if self._problem is None:
            try:
                self._check(name, args, kwargs)
                if name != "__get__":
                    for one in tensors_in((args, kwargs)):
                        self._name(one)  # before the function can change it
            except Unwritable as error:
                self._problem = error
        result = func(*args, **kwargs)
        is_idle = "dropout" in name and any(result is one for one in args)
        if self._problem is None and not is_idle and (list(tensors_in(result)) or _CHANGES.fullmatch(name)):
            try:
                self._add(func, args, kwargs, result)
            except Unwritable as error:
                self._problem = error
        return result

    def _check(self, name: str, args: list[Any], kwargs: dict[str, Any]) -> None:
        if _RANDOM.fullmatch(name):
            raise Unwritable(f"it draws random numbers, with {name}")
        by_mask = name == "__getitem__" and any(one.dtype == torch.bool for one in tensors_in(args[1]))
        if _BY_VALUE.fullmatch(name) or by_mask or (name == "where" and len(args) + len(kwargs) == 1):
            raise Unwritable(f"what it does depends on its tensors' values, through {'a mask' if by_mask else name}")

    def _name(self, tensor: torch.Tensor) -> str:
        """A tensor that no recorded call made becomes an input."""
        if tensor not in self._names:
            if tensor not in self._earlier:
                raise Unwritable("it uses a tensor that an extension, NumPy or TorchScript made")
            stem = re.sub(r"\W+", "_", self._earlier[tensor], flags=re.ASCII)
            stem = f"x_{stem}" if keyword.iskeyword(stem) or re.fullmatch(r"\d.*|t\d+|F|torch|float", stem) else stem
            numbered = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
            name = self._names[tensor] = next(one for one in numbered if one not in self._inputs)
            self._makers[name], self._inputs[name] = source.maker(tensor), tensor.detach().clone()
        return str(self._names[tensor])

    def _literal(self, value: Any) -> str:
        if isinstance(value, torch.device):  # the candidate may be run on another one than the program was
            same = (f"{name}.device" for name, one in self._inputs.items() if one.device.type == value.type)
            return next(same, repr(value.type))
        return self._name(value) if isinstance(value, torch.Tensor) else source.literal(value, self._literal)

    def _add(self, func: Any, args: list[Any], kwargs: dict[str, Any], result: Any) -> None:
        line = source.call(func, args, kwargs, self._literal)
        if not _CHANGES.fullmatch(func.__name__):
            line = f"{self._target(result)} = {line}"
        kind = next(tensors_in((args, kwargs, result))).device.type
        self._lines.append((str(torch.get_autocast_dtype(kind)) if torch.is_autocast_enabled(kind) else None, line))

    def _target(self, result: Any) -> str:
        if isinstance(result, (list, tuple)):
            return f"({', '.join(map(self._target, result))}{',' if len(result) == 1 else ''})"
        if not isinstance(result, torch.Tensor):
            return "_"
        name = self._names[result] = f"t{next(self._count)}"
        return name

    def finish(self, outputs: list[torch.Tensor]) -> dict[str, Any]:
        if self._problem:
            raise self._problem
        returned = ", ".join(map(self._name, outputs))
        if not (returned and self._lines and self._inputs):
            raise Unwritable("it computes no tensor from its inputs")
        body, first = [], next(iter(self._inputs))
        for dtype, group in itertools.groupby(self._lines, key=lambda pair: pair[0]):
            body += [f"with torch.autocast({first}.device.type, {dtype}):"] if dtype else []
            body += [f"    {line}" if dtype else line for _, line in group]
        body.append(f"return {returned}")
        self._replay(body, outputs)
        roundings = {dtype[len("torch.") :] for dtype, _ in self._lines if dtype}
        if any(one.is_cuda for one in self._inputs.values()):  # without its settings, the reference would be slower
            if allows_tf32(torch.backends.cuda.matmul):
                body.insert(0, "torch.backends.cuda.matmul.allow_tf32 = True")
                roundings.add("tf32")
            if torch.backends.cudnn.benchmark:
                body.insert(0, "torch.backends.cudnn.benchmark = True")
        return {"inputs": self._makers, "body": body, "had_dropout": self._had_dropout, "roundings": sorted(roundings)}

    def _replay(self, body: list[str], outputs: list[torch.Tensor]) -> None:
        """A Triton kernel or an extension writes to tensors unseen, and then the source gives something else."""
        space: dict[str, Any] = {"torch": torch, "F": torch.nn.functional}
        try:
            exec("\n    ".join([f"def replay({', '.join(self._inputs)}):", *body]), space)
            with torch.no_grad(), torch.autocast(outputs[0].device.type, enabled=False):
                again = list(tensors_in(space["replay"](**self._inputs)))
                for got, wanted in zip(again, outputs):
                    size = float(wanted.nan_to_num(0, 0, 0).abs().mean()) if wanted.is_floating_point() else 0
                    limits = {"rtol": _REPLAY_TOLERANCE if size else 0, "atol": _REPLAY_TOLERANCE * size}
                    torch.testing.assert_close(got, wanted.detach(), equal_nan=True, **limits)
        except AssertionError:
            raise Unwritable("PyTorch's functions alone give another result, so it has kernels of its own") from None
        except Exception as error:  # it would surface at some line of the user's
            raise Unwritable(f"its calls fail with {type(error).__name__} when they are made again") from error


def _without_dropout(name: str, args: list[Any], kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any], bool]:
    """No candidate could draw the reference's random mask. In these functions, the first float is the probability."""
    if not re.fullmatch(r".*dropout.*|lstm|gru|rnn_(tanh|relu)|multi_head_attention_forward|scaled_dot_.*", name):
        return args, kwargs, False
    if key := next((key for key in ("p", "dropout_p") if key in kwargs), None):
        return args, {**kwargs, key: 0.0}, bool(kwargs[key] and kwargs.get("training", True))
    place = next((place for place, value in enumerate(args) if isinstance(value, float)), None)
    if place is None:
        return args, kwargs, False
    is_on = bool(args[place]) and kwargs.get("training", True)
    return [*args[:place], 0.0, *args[place + 1 :]], kwargs, is_on
