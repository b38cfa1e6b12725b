"""Samples what a program computes: its first batch, the model's output and gradients for that, and each loss."""

from __future__ import annotations

import contextlib
import functools
import re
import weakref
from typing import Any, Callable, Iterator, Mapping

from chisel_probes.trial import hooks

_MOST_TENSORS, _OF_A_TENSOR, _OF_ALL_GRADIENTS = 4, 2048, 16384
_MOST_LOSSES, _MOST_MODELS = 200, 8
_MOST_DECODED = 3  # a CUDA graph is warmed up in the first such step, recorded in the second and replayed in the third
# `generate` makes these arguments to suit its kind of cache, or computes them.
_NO_TOKENS = re.compile("cache|past|mask|position|encoder")
_UNREADABLE = (RuntimeError, TypeError, NotImplementedError)  # as for a sparse or a sharded tensor


class Results:
    def __init__(self, torch: Any, other_seed: bool, weight_bits: int | None) -> None:
        """Two controls: the model draws other random numbers, or its weights are as exact as so many bits."""
        self._torch, self._other_seed, self._weight_bits = torch, other_seed, weight_bits
        self._found: dict[str, Any] = {}
        self._models: list[weakref.ref[Any]] = []  # the program may delete one to make room
        self._first_gradients: list[float] | None = None  # for a program whose optimizer never shows any
        self._losses: list[Any] = []
        real = torch.Tensor.backward

        @functools.wraps(real)
        def backward(loss: Any, *arguments: Any, **named: Any) -> Any:
            if hooks.is_compiling(torch):
                return real(loss, *arguments, **named)
            if len(self._losses) < _MOST_LOSSES and loss.numel() == 1:
                self._losses.append(loss.detach().clone())  # it is read at the end, so that the host need not wait
            result = real(loss, *arguments, **named)
            if self._first_gradients is None:
                weights = [one for model in self._living_models() for one in model.parameters()]
                self._first_gradients = self._gradients(weights)
            return result

        torch.Tensor.backward = backward

    def _living_models(self) -> list[Any]:
        return [model for model in (reference() for reference in self._models) if model is not None]

    def forget(self) -> None:
        self._found.clear()
        self._models.clear()
        self._first_gradients = None

    def observe(self, model: Any, inputs: Any, call: Callable[[], Any]) -> Any:
        """Makes a call of a model, and samples it if it is that model's first, or one of the first that decode."""
        if "decoded" in self._found and len(self._found["decoded"]) < _MOST_DECODED:
            tokens, output = self._samples(_tokens_of(inputs)), call()
            self._found["decoded"].append({"tokens": tokens, "outputs": self._samples(output)})
            return output
        if len(self._models) >= _MOST_MODELS or any(reference() is model for reference in self._models):
            return call()
        if hooks.generator() is model:
            inputs, self._found["decoded"] = _tokens_of(inputs), self._found.get("decoded", [])
        if not self._models:
            self._found.update(batch=self._samples(inputs), outputs=[], is_random=False)
            if self._other_seed:
                self._torch.manual_seed(1234567)
        self._models.append(weakref.ref(model))
        if self._weight_bits:
            self._blur(model, 2.0**-self._weight_bits)
        before = self._random_state()
        output = call()
        self._found["outputs"] += self._samples(output)
        self._found["is_random"] |= before != self._random_state()
        return output

    def _blur(self, model: Any, share: float) -> None:
        for weights in (one.data for one in model.parameters() if one.is_floating_point()):
            own = self._torch.Generator(weights.device).manual_seed(0)
            weights.mul_(self._torch.empty_like(weights).uniform_(1 - share, 1 + share, generator=own))

    def observe_gradients(self, optimizer: Any) -> None:
        """A fused optimizer gets its gradients from a GradScaler still scaled, and gets those that overflowed too."""
        if "gradients" in self._found or float(getattr(optimizer, "found_inf", None) or 0):
            return
        scale = float(getattr(optimizer, "grad_scale", None) or 1)
        weights = [one for group in optimizer.param_groups for one in group["params"]]
        self._found["gradients"] = [value / scale for value in self._gradients(weights)]

    def _gradients(self, weights: list[Any]) -> list[float]:
        gradients = [one.grad for one in weights if one.grad is not None]
        each = max(8, _OF_ALL_GRADIENTS // max(1, len(gradients)))
        return [value for gradient in gradients for value in self._sample(gradient, each)]

    def sampled(self) -> dict[str, Any]:
        """An optimizer that is given a closure, as under Lightning, has no gradients before its first step."""
        gradients = self._found.get("gradients") or self._first_gradients or []
        losses = [value for loss in self._losses for value in self._sample(loss, 1)]
        return {**self._found, "gradients": [gradients], "losses": [losses]}

    def _random_state(self) -> list[bytes]:
        cuda = self._torch.cuda
        states = [self._torch.get_rng_state(), *([cuda.get_rng_state()] if cuda.is_initialized() else [])]
        return [bytes(state.tolist()) for state in states]

    def _samples(self, value: object) -> list[list[float]]:
        return [self._sample(tensor, _OF_A_TENSOR) for tensor, _ in zip(self._tensors(value), range(_MOST_TENSORS))]

    def _tensors(self, value: object) -> Iterator[Any]:
        if isinstance(value, self._torch.Tensor):
            yield value
        elif isinstance(value, (list, tuple, Mapping)):
            for item in value.values() if isinstance(value, Mapping) else value:
                yield from self._tensors(item)

    def _sample(self, tensor: Any, most: int) -> list[float]:
        """The places depend only on the shape, and not on the layout in memory."""
        with contextlib.suppress(*_UNREADABLE):
            size = tensor.numel()
            places = [number * 2654435761 % size for number in range(most)] if size > most else list(range(size))
            chosen = tensor.detach().flatten()[self._torch.tensor(places, dtype=self._torch.int64, device="cpu")]
            values: list[float] = chosen.cpu().double().tolist()
            return values
        return []


def _tokens_of(inputs: tuple[tuple[Any, ...], dict[str, Any]]) -> object:
    arguments, named = inputs
    return arguments, [value for name, value in sorted(named.items()) if not _NO_TOKENS.search(name)]
