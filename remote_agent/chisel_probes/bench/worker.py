"""A worker's side: it holds one of the user's files, and does what the judge asks. It decides nothing."""

from __future__ import annotations

import functools
import os
import sys
import traceback
from typing import Any, Callable

import torch

from chisel_probes.bench import capacity, inline_cuda, resources, tensors
from chisel_probes.bench.forms import EntryPoint, reseed
from chisel_probes.bench.guard import Guard
from chisel_probes.bench.inputs import InputMaker, NotApplicable, marks
from chisel_probes.bench.results import Json, Rejected
from chisel_probes.bench.shared_memory import SharedBuffer
from chisel_probes.bench.timed_call import CallTimer, outputs_of

_COUNTED = ("aten::mm", "aten::addmm", "aten::bmm", "aten::baddbmm", "aten::conv2d")


class Worker:
    def __init__(self, spec: Json, inputs: SharedBuffer, outputs: SharedBuffer, send: Callable[[Json], None]) -> None:
        self._spec, self._inputs, self._outputs, self._send = spec, inputs, outputs, send
        self._device = torch.device(spec["device"])
        self._profiler: Any = None

    def obey(self, message: Json) -> Json:
        try:
            with torch.no_grad():
                action = message.pop("do")
                answer: Json = getattr(self, "_" + action)(**message) or {}
            if action != "stage":  # that has just filled the free memory with NaNs
                self._make_room(answer)
            return answer
        except Rejected as rejected:
            return {"rejected": rejected.problem}
        except NotApplicable as error:
            return {"not_applicable": str(error)}
        except BaseException as error:  # sys.exit too
            return _failure(error)

    def _make_room(self, answer: Json) -> None:
        """Gives back what PyTorch's allocator has cached, where the other sides need it."""
        is_large = tensors.total_bytes(answer.get("layouts", ())) >= capacity.LARGE_BYTES
        if self._device.type == "cuda" and (is_large or self._timer.is_large):
            torch.cuda.empty_cache()

    def _set_up(self) -> None:
        self._timer = CallTimer(self._device, self._inputs, self._outputs, self._spec["form"] == "gpu_mode")

    def _load(self, role: str, seed: int) -> Json:
        if role in self._spec["compiling"]:
            inline_cuda.install()
        self._check: Callable[[], None] = (lambda: None) if role == "reference" else Guard().check
        resources.use_own_build_folder(role)
        self._subject = EntryPoint(self._spec, role, seed)
        self._input_maker = InputMaker(self._subject)
        self._check()
        return {"digest": self._subject.digest}

    def _init_inputs(self) -> Json:
        return self._share(self._subject.init_inputs())

    def _prepare(self, dtype: str | None, init: Json) -> Json:
        self._subject.prepare(tensors.dtype_of(dtype) if dtype else None, self._copy_of(init, torch.device("cpu")))
        return {"uniform": self._subject.uniform_parameters()}

    def _draw(
        self, shape: list[int] | None, dtype: str | None, kind: str, seed: int, arguments: Json, most_bytes: float
    ) -> Json:
        self._subject.arguments = arguments
        sizes = None if shape is None else tuple(shape)
        drawn = self._input_maker.draw(sizes, tensors.dtype_of(dtype) if dtype else None, kind, seed)
        layouts = [tensors.layout(tensor) for tensor in tensors.among(drawn)]
        if tensors.total_bytes(layouts) > most_bytes:
            return {"layouts": layouts}  # for the judge to refuse
        return {**self._share(drawn), "marks": marks(drawn) if kind == "standard" else []}

    def _size(self, dtype: str | None, share: float) -> Json:
        """How large KernelBench's inputs are, and which constant would shrink them to that share.

        It is only for a problem that has failed, since a maker may keep some of what it makes here.
        """
        make = functools.partial(self._subject.make, None, tensors.dtype_of(dtype) if dtype else None, "standard")
        setting = capacity.smaller(make, self._subject.constants, share) if share < 1 else None
        return {"bytes": capacity.input_bytes(make), "setting": setting}

    def _let_go(self, is_own: bool) -> None:
        for buffer in (self._inputs, self._outputs):
            buffer.let_go(is_own)

    def _stage(self, draw: Json, seed: int) -> None:
        reseed(seed)
        self._timer.stage(draw)

    def _call(self) -> Json:
        return self._timer.call(self._subject, lambda: self._send({"returned": True}), self._check)

    def _exactly(self, draw: Json, seed: int) -> Json:
        """What it returns in float64, and then every input, in case it works in place."""
        inputs = tensors.cast(self._copy_of(draw, self._device), torch.float64)
        reseed(seed)
        named = outputs_of(self._subject.exactly(inputs), self._device)
        named += [(f"input {index}", tensors.among(inputs)[index]) for index in draw["in_place"]]
        layouts = self._outputs.write([tensor.contiguous() for _, tensor in named], is_aside=True)
        return {"outputs": [{**known, "label": label} for (label, _), known in zip(named, layouts)]}

    def _object(self, draw: Json, returned: Json, seed: int) -> Json:
        """The judge has put another side's output into this side's buffer."""
        reseed(seed)
        copies = (self._outputs.read(known, self._device).clone() for known in returned["layouts"])
        output = tensors.decode(returned["tree"], copies)
        return {"objection": self._subject.objection(self._copy_of(draw, self._device), output)}

    def _count_flops(self, draw: Json) -> Json:
        inputs = self._copy_of(draw, self._device)
        with torch.autograd.profiler.profile(with_flops=True, record_shapes=True, use_kineto=True) as profile:
            self._subject(inputs)
        return {"flops": sum(event.flops or 0 for event in profile.function_events if event.name in _COUNTED)}

    def _record(self) -> None:
        """torch.profiler.profile wraps this class, and takes seconds to import the compiler."""
        device = {"use_device": "cuda"} if torch.__version__ >= "2.4" else {"use_cuda": True}
        self._profiler = torch.autograd.profiler.profile(use_kineto=True, use_cpu=False, **device).__enter__()
        for _ in range(2):  # an empty call comes first, and shows which stream is the rig's
            self._timer.mark()

    def _save_records(self, path: str) -> Json:
        self._profiler.__exit__(None, None, None)
        self._profiler.kineto_results.save(path)
        self._profiler = None
        return {}

    def _spills(self) -> Json:
        return {"spills": resources.spills()}

    def _share(self, tree: Any) -> Json:
        return {"tree": tensors.encode(tree), "layouts": self._inputs.write(tensors.among(tree))}

    def _copy_of(self, shared: Json, device: torch.device) -> Any:
        copies = (self._inputs.read(known, device).clone() for known in shared["layouts"])
        return tensors.decode(shared["tree"], copies)


def _failure(error: BaseException) -> Json:
    """The traceback is for the judge to show, without the harness's own frames."""
    ours = os.path.dirname(__file__)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
    lines = [*traceback.format_list(frames), *traceback.format_exception_only(type(error), error)]
    own = [
        frame for frame in frames if frame.filename.startswith(os.getcwd()) and "site-packages" not in frame.filename
    ]
    place = f" ({os.path.basename(own[-1].filename)}:{own[-1].lineno})" if own else ""
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    return {
        "raised": type(error).__name__,
        "said": " ".join(str(error).split())[:400] + place,
        "traceback": "Traceback (most recent call last):\n" + "".join(lines)[-20000:],
    }
