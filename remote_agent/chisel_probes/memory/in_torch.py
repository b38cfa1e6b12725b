"""Runs inside a PyTorch program: hooks its operators and tensors once it first uses the GPU."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import os
import sys
import weakref
from types import FrameType
from typing import Any

from chisel_probes.memory import build, torch_history
from chisel_probes.torch_import import after_import


class Hook:
    """Tells the tracer which line of the user's calls each operator, and what the model calls its tensors."""

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._own = os.environ["CHISEL_MEMORY_OWN"]
        self._tracer = ctypes.CDLL(os.environ["CHISEL_MEMORY_TRACER"])
        self._tracer.chisel_tensor_named.argtypes = [ctypes.c_uint64, ctypes.c_char_p]
        self._names: dict[int, str] = {}  # of parameters, by id
        self._modules: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._module_call = torch.nn.Module._call_impl.__code__
        self._is_users: dict[str, bool] = {}
        self._set_compiler = torch._C._dynamo.eval_frame.set_eval_frame
        self._is_compiling = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling
        self._callback = ctypes.CFUNCTYPE(None)(self._locate)

    def start(self) -> None:
        torch, setting = (
            self._torch,
            {name: os.environ[f"CHISEL_MEMORY_{name}"] for name in ("NVCC", "TRACER", "CACHE")},
        )
        folder, new_abi = os.path.dirname(torch.__file__), torch._C._GLIBCXX_USE_CXX11_ABI
        library = ctypes.CDLL(build.torch_hook(setting["NVCC"], setting["TRACER"], folder, new_abi, setting["CACHE"]))
        optimizers = sys.modules["torch.optim.optimizer"]
        optimizers.register_optimizer_step_post_hook(self._name_optimizer)
        atexit.register(library.chisel_unhook)  # Python must not be called while it shuts down
        library.chisel_hook(self._callback)

    def _locate(self) -> None:
        compiler = self._set_compiler(None)  # or torch.compile would take these frames for the program's
        try:
            with contextlib.suppress(Exception):  # it would be printed among the program's output
                self._walk(sys._getframe(1))
        finally:
            self._set_compiler(compiler)

    def _walk(self, frame: FrameType | None) -> None:
        line = module = None
        while frame:
            file = frame.f_code.co_filename
            if file not in self._is_users:
                self._is_users[file] = torch_history.is_users(file, self._own)
            if line is None and self._is_users[file]:
                line = os.path.abspath(file), frame.f_lineno
            module = frame if frame.f_code is self._module_call else module
            frame = frame.f_back
        if line:
            self._tracer.chisel_line(os.fsencode(line[0]), line[1])
        if module:
            self._name_module(module.f_locals["self"])

    def _name_module(self, module: Any) -> None:
        module = module._modules.get("_orig_mod", module)  # torch.compile's wrapper
        if id(module) not in self._modules:
            self._modules[id(module)] = module
            for name, tensor in (*module.named_parameters(), *module.named_buffers()):
                self._names[id(tensor)] = name = f"{type(module).__name__}.{name}"
                self._name(tensor, name)

    def _name_optimizer(self, optimizer: Any, *_: object) -> None:
        if self._is_compiling():
            return
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                name = self._names.get(id(parameter), "parameter")
                self._name(parameter, name)
                for part, tensor in {"grad": parameter.grad, **optimizer.state.get(parameter, {})}.items():
                    self._name(tensor, f"{name}.{part}")

    def _name(self, tensor: Any, name: str) -> None:
        """Names only a tensor that has its memory to itself, since a view would name all of a flat buffer."""
        torch = self._torch
        if type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.is_cuda and tensor.layout == torch.strided:
            storage = tensor.untyped_storage()
            if storage.nbytes() == tensor.numel() * tensor.element_size():
                self._tracer.chisel_tensor_named(storage.data_ptr(), name.encode(errors="replace"))


_hooks: list[Hook] = []  # the library calls back into them


def _begin(torch: Any) -> None:
    try:
        if "CHISEL_MEMORY_PATCH" in os.environ:
            _hooks.append(Hook(torch))
            _hooks[-1].start()
        else:
            torch_history.start(torch)
    except Exception as error:  # the program goes on, and its allocations are still traced
        reason = error.args[0] if isinstance(error, build.Unavailable) else f"{type(error).__name__}: {error}"
        torch_history.write([{"event": "problem", "text": f"following PyTorch's tensors: {reason}"}])


def install() -> None:
    after_import(lambda torch: torch.cuda._lazy_call(lambda: _begin(torch)), "the memory tracer's hook")
