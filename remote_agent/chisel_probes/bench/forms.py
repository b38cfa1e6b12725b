"""The ways in which users write a kernel and its inputs, behind one interface."""

from __future__ import annotations

import copy
import inspect
import random
import sys
from typing import Any

import torch

from chisel_probes.bench import tensors
from chisel_probes.bench.loading import Importer
from chisel_probes.bench.results import Json

_set_torch_seed = torch.manual_seed


def reseed(seed: int) -> None:
    _set_torch_seed(seed)
    random.seed(seed)
    if "numpy" in sys.modules:
        __import__("numpy.random").random.seed(seed % 2**32)


class EntryPoint:
    """The candidate, baseline or reference as a callable. The reference's also makes the inputs."""

    def __init__(self, spec: Json, role: str, seed: int) -> None:
        self._form, self._seed, self.device = spec["form"], seed, torch.device(spec["device"])
        side, makers = spec["sides"][role], spec["makers"] if role == "reference" else {}
        self._importer = Importer(spec["constants"], lambda salt: reseed(seed ^ salt), spec["is_pruned"])
        names = [side["entry"], *(name for name, path in makers.items() if path == side["path"])]
        module = self._importer.load(side["path"], names if side["shared"] else ())
        self._entry = getattr(module, side["entry"])
        self._makers = {name: getattr(module, name) for name in names[1:]}
        if others := [name for name in makers if name not in names]:  # they stand in the candidate's file
            other = self._importer.load(makers[others[0]], others)
            self._makers.update((name, getattr(other, name)) for name in others)
        self._model: Any = None
        self.arguments: Json = {}  # for GPU MODE's generate_input

    @property
    def digest(self) -> str:
        return self._importer.digest

    @property
    def constants(self) -> dict[str, Any]:
        """The variables that KernelBench's get_inputs sees."""
        return getattr(self._makers.get("get_inputs"), "__globals__", {})

    @property
    def chooses_devices(self) -> bool:
        return bool(self._form == "gpu_mode")

    def init_inputs(self) -> Any:
        reseed(self._seed)
        return self._makers["get_init_inputs"]() if "get_init_inputs" in self._makers else []

    def prepare(self, dtype: torch.dtype | None, init_inputs: Any) -> None:
        """As in KernelBench, models get the same weights by being made under the same seed."""
        if self._form == "model":
            self._model = None
            reseed(self._seed)
            self._model = self._entry(*init_inputs).to(self.device)
            self._model = self._model.to(dtype) if dtype else self._model

    def uniform_parameters(self) -> list[str]:
        """Such as a norm's weight, which starts as ones."""
        named = self._model.named_parameters() if self._model is not None else ()
        return [name for name, one in named if one.numel() and bool(((one == 0).all() | (one == 1).all()).item())]

    def make(self, shape: tuple[int, ...] | None, dtype: torch.dtype | None, mode: str) -> Any:
        if self._form == "gpu_mode":
            # As small as the published ones: a maker may add it to its values, which a large one rounds away.
            fresh = {"seed": random.getrandbits(16)} if "seed" in self.arguments else {}
            return self._makers["generate_input"](**{**self.arguments, **fresh})
        if self._form != "run":
            made = self._makers["get_inputs" if self._form == "model" else "get_test_inputs"]()
            made = made if isinstance(made, (list, tuple, dict)) else [made]
            return tensors.cast(made, dtype) if dtype else made
        if "make_inputs" not in self._makers:
            is_float = dtype is not None and (dtype.is_floating_point or dtype.is_complex)
            return [(torch.randn(shape) if is_float else torch.randint(-100, 100, shape)).to(dtype)]
        maker = self._makers["make_inputs"]
        made = maker(*(shape, dtype, mode)[: _arity(maker)])
        return [made] if isinstance(made, torch.Tensor) else made

    def __call__(self, inputs: Any) -> Any:
        return self._call(self._entry if self._model is None else self._model, inputs)

    def objection(self, inputs: Any, output: Any) -> str | None:
        """Asks GPU MODE's check. Older ones return only a message, or a list of them, which is empty if all is well."""
        answer = self._makers["check_implementation"](inputs, output)
        is_good, message = answer if isinstance(answer, tuple) else (answer is True or answer in ("", [], None), answer)
        return None if is_good else str(message)

    def exactly(self, inputs: Any) -> Any:
        """Computes the result in float64."""
        entry = self._entry if self._model is None else copy.deepcopy(self._model).double()
        return self._call(entry, tensors.cast(inputs, torch.float64))

    def _call(self, entry: Any, inputs: Any) -> Any:
        if self._form in ("run", "gpu_mode"):
            return entry(inputs)
        return entry(**inputs) if isinstance(inputs, dict) else entry(*inputs)


def _arity(function: Any) -> int:
    """A third parameter with a default and another name, such as `device`, is not for the mode."""
    given = list(inspect.signature(function).parameters.values())
    if any(one.kind == one.VAR_POSITIONAL for one in given):
        return 3
    given = [one for one in given if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)][:3]
    return len(given) - (len(given) == 3 and given[2].name != "mode" and given[2].default is not given[2].empty)
