"""Watches a program's first steps for the symptoms that the fixes cure, and for the line at which each one shows.

A site is a file from the workspace's root, a line, and the expression under which the model is called there.
Within a library that takes arguments for it, the site names that library instead.
"""

from __future__ import annotations

import collections
import functools
import itertools
import os
import re
import sys
import time
import weakref
from types import FrameType, FunctionType, ModuleType
from typing import Any, Iterator

from chisel_probes.trial import hooks

_LIBRARIES = {
    "Trainer": re.compile(r"-packages/transformers/trainer\.py"),
    "Lightning": re.compile(r"-packages/(pytorch_lightning|lightning/pytorch)/trainer/"),
    "generate": re.compile(r"-packages/transformers/generation/"),
}
_BETWEEN = re.compile(r"-packages/torch/|/chisel_probes/")  # the frames between a caller and one of our hooks
_STATEFUL = re.compile(
    r"random\.Random|(numpy|torch)\..*(Generator|RandomState)|_io\.(Buffered|File|TextIO)\w+|h5py\..*"
)
_HAS_STATE = "its dataset holds a random generator or an open file, which each worker needs its own of"
_LEAST_WAIT = 0.05  # of the step
_FIRST_COUNTED = 2  # steps before this one do other work too
_MOST_KINDS_OF_STEP = 2  # as where a GAN trains its generator in every fifth

Site = collections.namedtuple("Site", "file line names library gives_tensor obstacle", defaults=(False, None))


class Survey:
    def __init__(self, torch: Any, root: str, may_compile: bool) -> None:
        self._torch, self._root = torch, os.path.realpath(root) + "/"
        self._seen: dict[str, collections.Counter[Site]] = collections.defaultdict(collections.Counter)
        self._made_at: weakref.WeakKeyDictionary[Any, Site] = weakref.WeakKeyDictionary()
        self._waits_s: dict[Site, float] = collections.defaultdict(float)
        self._times: list[float] = []
        self._calls: collections.Counter[int] = collections.Counter()  # of models, by step
        self._uses_gpu, self._script = False, os.path.realpath(hooks.main_script())
        self._types: set[Any] = set()  # in which its models compute
        loading = torch.utils.data.dataloader
        for kind in (loading.DataLoader, torch.optim.Optimizer):
            hooks.after(kind, "__init__", lambda made: self._made_at.setdefault(made, self._site()))
        self._watch_loaders(loading._BaseDataLoaderIter)
        self._watch_cache()
        for name in () if may_compile else ("to", "cuda"):  # the compiler would refuse a replaced method
            self._watch_copies(name)

    def _note(self, symptom: str, site: Site | None = None) -> None:
        if len(self._times) >= _FIRST_COUNTED:
            self._seen[symptom][site or self._site()] += 1

    def _site(self, model: Any = None) -> Site:
        frames = [frame for frame in _stack() if not _BETWEEN.search(frame.f_code.co_filename)]
        files = "\n".join(frame.f_code.co_filename for frame in frames)
        library = next((name for name, pattern in _LIBRARIES.items() if pattern.search(files)), None)
        for place, frame in enumerate(frames):
            path = os.path.realpath(frame.f_code.co_filename)
            if path.startswith(self._root) and "-packages/" not in path:
                # The line is only a site if it makes the call itself. Otherwise it says where the fix belongs.
                names = (_names_of(model, frame) if model is not None else None) if place == 0 else ()
                return Site(path[len(self._root) :], frame.f_lineno, names, library)
        return Site(None, None, (), library)

    def _watch_loaders(self, iterator: Any) -> None:
        begin, advance = iterator.__init__, iterator.__next__

        @functools.wraps(begin)
        def initialise(batches: Any, loader: Any, *more: Any) -> None:
            begin(batches, loader, *more)
            # Each worker would go through the whole of an iterable dataset, and so repeat its samples.
            if loader in self._made_at and not isinstance(loader.dataset, self._torch.utils.data.IterableDataset):
                site = self._made_at[loader]
                if _has_state(loader.dataset, 4):
                    site = site._replace(names=(), library=None, obstacle=_HAS_STATE)
                self._made_at[batches] = site

        @functools.wraps(advance)
        def next_batch(batches: Any) -> Any:
            began = time.time()
            batch = advance(batches)
            if len(self._times) >= _FIRST_COUNTED and batches in self._made_at:
                self._waits_s[self._made_at[batches]] += time.time() - began
            return batch

        iterator.__init__, iterator.__next__ = initialise, next_batch

    def _watch_cache(self) -> None:
        real = self._torch.cuda.empty_cache

        def empty_cache() -> None:
            self._note("empties_the_cache")
            real()

        self._torch.cuda.empty_cache = empty_cache

    def _watch_copies(self, name: str) -> None:
        real = getattr(self._torch.Tensor, name)

        def copy(tensor: Any, *arguments: Any, **named: Any) -> Any:
            result = real(tensor, *arguments, **named)
            is_upload = result.is_cuda and not tensor.is_cuda
            # Without a loader, pinned memory is the program's own buffer, which it may fill again at once.
            if is_upload and not named.get("non_blocking") and (self._waits_s or not tensor.is_pinned()):
                self._note("blocking_copies")
            return result

        setattr(self._torch.Tensor, name, copy)

    def on_model(self, model: Any, output: object) -> None:
        torch, first = self._torch, next(model.parameters())
        self._uses_gpu |= first.is_cuda
        self._calls[len(self._times)] += 1
        has_autocast = torch.is_autocast_enabled() if first.is_cuda else torch.is_autocast_cpu_enabled()
        autocast_type = torch.get_autocast_gpu_dtype if first.is_cuda else torch.get_autocast_cpu_dtype
        self._types.add(autocast_type() if has_autocast else first.dtype)
        is_fp32 = first.dtype == torch.float32 and not has_autocast
        filters = [one.weight for one in model.modules() if isinstance(one, torch.nn.Conv2d)]
        filters = [one for one in filters if not torch.nn.parameter.is_lazy(one)]
        signs = {
            "fp32_model": is_fp32 and not hasattr(model, "_original_forward"),  # Accelerate's autocast is inside that
            "tf32_is_off": is_fp32 and not allows_tf32(torch.backends.cuda.matmul),
            "nchw_convolutions": any(not one.is_contiguous(memory_format=torch.channels_last) for one in filters),
            "untuned_convolutions": bool(filters) and not torch.backends.cudnn.benchmark,
            "eager_model": not hooks.compiled_graphs(),
        }
        site = self._site(model)._replace(gives_tensor=isinstance(output, torch.Tensor) and output.is_floating_point())
        for symptom in filter(signs.__getitem__, signs):
            self._note(symptom, site)

    def on_update(self, optimizer: Any) -> None:
        self._uses_gpu |= any(one.is_cuda for group in optimizer.param_groups for one in group["params"][:1])
        if "fused" in optimizer.defaults and not optimizer.defaults["fused"] and optimizer in self._made_at:
            self._note("unfused_optimizer", self._made_at[optimizer])

    def forget(self) -> None:
        self._seen.clear()
        self._waits_s.clear()
        self._times.clear()
        self._calls.clear()
        self._types.clear()

    def on_step(self) -> None:
        self._times.append(time.time())

    def symptoms(self) -> dict[str, Any]:
        """A symptom counts at the sites that showed it in at least half of the steps."""
        counted = self._times[_FIRST_COUNTED - 1 :]
        found = {
            symptom: [site for site, count in sites.most_common() if 2 * count >= len(counted) - 1]
            for symptom, sites in self._seen.items()
        }
        least_s = _LEAST_WAIT * (counted[-1] - counted[0]) if counted else 0
        found["waits_for_data"] = [site for site, wait_s in self._waits_s.items() if wait_s > least_s]
        sites = {symptom: [site._asdict() for site in sites] for symptom, sites in found.items() if sites}
        torch = self._torch  # fp16 has as many bits as TF32
        rounding = "bf16" if torch.bfloat16 in self._types else "tf32" if torch.float16 in self._types else None
        calls = {self._calls[step] for step in range(_FIRST_COUNTED, len(self._times))}
        facts = {"uses_gpu": self._uses_gpu, "rounding": rounding, "is_uneven": len(calls) > _MOST_KINDS_OF_STEP}
        return {"sites": sites, "files": self._files(), **facts}

    def _files(self) -> list[str]:
        """Returns the files of the workspace that this process has loaded."""
        loaded = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
        paths = {os.path.realpath(path) for path in loaded if isinstance(path, str) and "-packages/" not in path}
        return sorted(path[len(self._root) :] for path in {self._script, *paths} if path.startswith(self._root))


def allows_tf32(matmul: Any) -> bool:
    """Once a program has used the newer setting, reading the older one raises."""
    newer = getattr(matmul, "fp32_precision", None)
    return bool(matmul.allow_tf32 if newer is None else newer == "tf32")


def _has_state(value: object, depth: int) -> bool:
    """Whether a dataset has a random generator or an open file of its own, which every worker would get a copy of."""
    kind = type(value)
    if _STATEFUL.fullmatch(f"{kind.__module__}.{kind.__name__}"):
        return True
    if isinstance(value, (type, ModuleType)) or not depth:
        return False
    inner = value if isinstance(value, (list, tuple)) else getattr(value, "__dict__", {}).values()
    methods = (getattr(kind, name, None) for name in ("__getitem__", "__call__"))
    functions = [one for one in (value, *methods) if isinstance(one, FunctionType)]
    named = [one.__globals__.get(name) for one in functions for name in one.__code__.co_names]
    return any(_has_state(one, depth - 1) for one in (*itertools.islice(inner, 50), *named))


def _stack() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def _names_of(model: Any, frame: FrameType) -> tuple[str, ...]:
    """Returns the variables and their attributes, among those that the code names, that are this model."""
    code, variables = frame.f_code, {**frame.f_globals, **frame.f_locals}
    used = {*code.co_names, *code.co_varnames, *code.co_freevars, *code.co_cellvars}
    found = [name for name in used if variables.get(name) is model]
    for name in used:
        attributes = getattr(variables.get(name), "__dict__", {})
        members = {**attributes, **attributes.get("_modules", {})} if isinstance(attributes, dict) else {}
        found += [f"{name}.{member}" for member, value in members.items() if value is model]
    return tuple(sorted(found))
