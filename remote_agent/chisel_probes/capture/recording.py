"""Writes down the PyTorch functions that a module calls, in one call of it."""

from __future__ import annotations

import gc
import inspect
import itertools
import keyword
import re
from typing import Any, Callable

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from chisel_probes.capture import inputs, replay, source
from chisel_probes.capture.dropout import NoDropout
from chisel_probes.capture.source import Unwritable, tensors_in
from chisel_probes.trial.survey import allows_tf32

_RANDOM = re.compile(r"rand.*|bernoulli_?|multinomial|poisson|gumbel_softmax|(normal|uniform|exponential)_?")
# Their results reach Python or decide a shape, so other values would lead to other calls.
_BY_VALUE = re.compile(
    r"item|tolist|numpy|equal|allclose|is_nonzero|__(bool|int|float|index|array|contains)__"
    r"|nonzero|argwhere|masked_select|unique.*"
)
_IN_PLACE = re.compile(r"__setitem__|\w*[^_]_")
_PRODUCTS = re.compile(r"(linear|mm|matmul|einsum|attention\w*)\(| @ ")
_OF_CUDNN = re.compile(r"\.(conv\w*|lstm|gru|rnn_\w+)\(")


def record(module: Any, arguments: tuple[Any, ...], named: dict[str, Any], run: Callable[[], Any]) -> tuple[Any, Any]:
    """Returns the call's result, and either its source or the `problem` that prevents one."""
    with _Recording(module, arguments, named) as recording, NoDropout() as no_dropout:
        result = run()
    found = recording.attempt(recording.finish, list(tensors_in(result)))
    return result, {**found, "had_dropout": no_dropout.was_needed} if found else {"problem": recording.problem}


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
        self.problem: str | None = None

    def attempt(self, action: Callable[..., Any], *arguments: Any) -> Any:
        """Does nothing after the first problem."""
        try:
            return None if self.problem else action(*arguments)
        except Unwritable as error:
            self.problem = str(error)
        except Exception as error:  # it would surface at some line of the user's
            self.problem = f"PyTorch raises {type(error).__name__} when its tensors are read or its calls are repeated"

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        self.attempt(self._before, func, args, kwargs)
        result = func(*args, **kwargs)
        is_idle = "dropout" in name and any(result is one for one in args)
        if not is_idle and (list(tensors_in(result)) or _IN_PLACE.fullmatch(name)):
            self.attempt(self._add, func, list(args), kwargs, result)
        return result

    def _before(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        name = func.__name__
        if _RANDOM.fullmatch(name):
            raise Unwritable(f"it draws random numbers, with {name}")
        if name in ("data_ptr", "__dlpack__"):
            raise Unwritable("it takes a tensor's address, as kernels of its own do")
        if name == "__set__" and func.__self__.__name__ != "requires_grad":
            raise Unwritable(f"it assigns to a tensor's .{func.__self__.__name__}")
        by_mask = name == "__getitem__" and any(one.dtype == torch.bool for one in tensors_in(args[1]))
        if _BY_VALUE.fullmatch(name) or by_mask or (name == "where" and len(args) + len(kwargs) == 1):
            raise Unwritable(f"what it does depends on its tensors' values, through {'a mask' if by_mask else name}")
        if name != "__get__":
            for one in tensors_in((args, kwargs)):
                self._name(one)  # before the function can change it

    def _name(self, tensor: torch.Tensor) -> str:
        """A tensor that no recorded call made becomes an input."""
        if tensor not in self._names:
            if tensor not in self._earlier:
                raise Unwritable("it uses a tensor that an extension, NumPy or TorchScript made")
            stem = re.sub(r"\W+", "_", self._earlier[tensor], flags=re.ASCII)
            stem = f"x_{stem}" if keyword.iskeyword(stem) or re.fullmatch(r"\d.*|t\d+|F|torch|float", stem) else stem
            numbered = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
            name = self._names[tensor] = next(one for one in numbered if one not in self._inputs)
            self._makers[name], self._inputs[name] = inputs.maker(tensor, name), tensor.detach().clone()
        return str(self._names[tensor])

    def _literal(self, value: Any) -> str:
        if isinstance(value, torch.device):  # the candidate may be run on another one than the program was
            same = (f"{name}.device" for name, one in self._inputs.items() if one.device.type == value.type)
            return next(same, repr(value.type))
        return self._name(value) if isinstance(value, torch.Tensor) else source.literal(value, self._literal)

    def _add(self, func: Any, args: list[Any], kwargs: dict[str, Any], result: Any) -> None:
        line = source.call(func, args, kwargs, self._literal)
        if not _IN_PLACE.fullmatch(func.__name__):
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
        returned = ", ".join(map(self._name, outputs))
        if not (returned and self._lines and self._inputs):
            raise Unwritable("it computes no tensor from its inputs")
        body, first = [], next(iter(self._inputs))
        for dtype, group in itertools.groupby(self._lines, key=lambda pair: pair[0]):
            body += [f"with torch.autocast({first}.device.type, {dtype}):"] if dtype else []
            body += [f"    {line}" if dtype else line for _, line in group]
        body.append(f"return {returned}")
        replay.check(body, self._inputs, outputs)
        settings = _settings("\n".join(body)) if outputs[0].is_cuda else {}
        roundings = {dtype[len("torch.") :] for dtype, _ in self._lines if dtype}
        is_fp32 = all(one.dtype == torch.float32 for one in self._inputs.values() if one.is_floating_point())
        if is_fp32 and any(is_on for name, is_on in settings.items() if "tf32" in name):
            roundings.add("tf32")
        return {
            "inputs": self._makers,
            "body": [*(f"torch.backends.{name} = {is_on}" for name, is_on in settings.items()), *body],
            "roundings": sorted(roundings),
            "takes_random_inputs": replay.takes_random_inputs(body, self._makers, outputs),
        }


def _settings(text: str) -> dict[str, bool]:
    """Returns those of the program's that matter to this source. Without them, the reference could be slower."""
    cudnn, found = torch.backends.cudnn, {}
    if _PRODUCTS.search(text):
        found["cuda.matmul.allow_tf32"] = allows_tf32(torch.backends.cuda.matmul)
    if _OF_CUDNN.search(text):
        found.update(
            {"cudnn.allow_tf32": allows_tf32(getattr(cudnn, "conv", cudnn)), "cudnn.benchmark": cudnn.benchmark}
        )
    return found
