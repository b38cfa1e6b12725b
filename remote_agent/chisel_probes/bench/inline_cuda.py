"""Makes an edit of a kernel in `load_inline` cheap to compile, by sparing nvcc most of PyTorch's headers.

The binding is a file of its own, which ninja builds beside the kernel and keeps. Nearly all of nvcc's time goes into
parsing every operator that ATen has, so it gets only those that the source names. If that fails, the build is plain.
"""

from __future__ import annotations

import functools
import inspect
import os
import re
from typing import Any, Callable

import torch

_WHOLE = re.compile(r'(?m)^[ \t]*#[ \t]*include[ \t]*[<"](torch/(extension|torch|all|types)|ATen/ATen)\.h[>"]')
_BINDS = re.compile(r"\b(py|pybind11)::|\bPYBIND11_|\bTORCH_LIBRARY")
_CALLED = re.compile(r"\b(?:torch|at)::([a-z_]\w*)\s*\(")
_USES_PYTORCH = re.compile(r'\b(torch|at|c10|ATen|TORCH_\w+|AT_\w+|C10_\w+)\b|#\s*include\s*"')
_OF_CUDA = ("cmath", "cstdint", "cuda.h", "cuda_runtime.h")
_HEADERS = ("ATen/core/Tensor.h", "ATen/Dispatch.h", "ATen/DeviceGuard.h", *_OF_CUDA)
# torch/types.h declares these names, beside ATen's own.
_TYPES = {"UInt8": "Byte", "Int8": "Char", "Int16": "Short", "Int32": "Int", "Int64": "Long"}
_TYPES.update(Float16="Half", Float32="Float", Float64="Double")
_NAMESPACE = "namespace torch { using namespace at; using Dtype = at::ScalarType; %s }" % " ".join(  # noqa: UP031
    f"[[maybe_unused]] constexpr auto k{name} = at::k{known};" for name, known in _TYPES.items()
)


def install() -> None:
    from torch.utils import cpp_extension

    real = cpp_extension.load_inline
    if "no_implicit_headers" in inspect.signature(real).parameters and not torch.version.hip:  # from PyTorch 2.7 on
        cpp_extension.load_inline = functools.wraps(real)(functools.partial(_load, cpp_extension, real))


def _load(cpp_extension: Any, real: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    given = dict(inspect.signature(real).bind(*arguments, **named).arguments)
    kernel, binding = (_text(given.get(name)) for name in ("cuda_sources", "cpp_sources"))
    is_special = any(given.get(name) for name in ("no_implicit_headers", "build_directory", "sycl_sources"))
    if kernel and not (is_special or _BINDS.search(kernel)):
        folder = os.path.join(cpp_extension._get_build_directory(given["name"], False), "lean")
        os.makedirs(folder, exist_ok=True)
        sources = {"cuda_sources": lean(kernel), "cpp_sources": f"#include <torch/extension.h>\n{binding}"}
        try:
            return real(**{**given, **sources, "no_implicit_headers": True, "build_directory": folder})
        except (RuntimeError, ImportError):
            cpp_extension.JIT_EXTENSION_VERSIONER.entries.pop(given["name"], None)  # or the module gets another name
    return real(**given)


def _text(sources: str | list[str] | None) -> str:
    return sources if isinstance(sources, str) else "\n".join(sources or ())


def lean(source: str) -> str:
    """Returns the source with the few headers that it seems to need, in place of all."""
    source = _WHOLE.sub("", source)
    if not _USES_PYTORCH.search(source):
        return "\n".join([*(f"#include <{header}>" for header in _OF_CUDA), source])
    operators = os.path.join(os.path.dirname(torch.__file__), "include", "ATen", "ops")
    called = sorted(name for name in set(_CALLED.findall(source)) if os.path.exists(f"{operators}/{name}.h"))
    headers = [f"#include <{header}>" for header in (*_HEADERS, *(f"ATen/ops/{name}.h" for name in called))]
    return "\n".join(["#define AT_PER_OPERATOR_HEADERS", *headers, _NAMESPACE, source])
