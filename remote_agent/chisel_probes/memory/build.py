"""Compiles the tracer's parts on first use, into a cache that is keyed by their sources and their tools."""

from __future__ import annotations

import fcntl
import glob
import hashlib
import os
import shutil
import subprocess
from typing import NamedTuple, Sequence

NATIVE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "native")
_LIBRARY = "libsanitizer-public.so"
_COMPILE_LIMIT_S = 600
_HOST_FLAGS = ["-shared", "-O1", "-Xcompiler", "-fPIC,-fvisibility=hidden"]
# A Python may bring an older libstdc++ than the compiler's, so ours goes in whole where the compiler has it.
_WHOLE = ["-static-libstdc++", "-static-libgcc", "-Wl,--exclude-libs=ALL"]


class Unavailable(Exception):
    """Its arguments are a message and a hint."""


class Api(NamedTuple):
    nvcc: str
    include: str
    library: str


def find_api(nvcc_name: str) -> Api:
    nvcc = shutil.which(nvcc_name)
    if not nvcc:
        raise Unavailable("The memory tracer is compiled with nvcc, and there is none.", "Install the CUDA toolkit.")
    folders = [os.environ.get("CHISEL_SANITIZER", "")]
    if not folders[0]:
        programs = [os.path.realpath(path) for path in (nvcc, shutil.which("compute-sanitizer")) if path]
        toolkits = [os.path.dirname(os.path.dirname(path)) for path in programs]
        toolkits += [os.environ.get("CUDA_HOME", "/usr/local/cuda"), "/usr/lib/nvidia-cuda-toolkit"]
        folders = [os.path.join(toolkit, part) for toolkit in toolkits for part in ("compute-sanitizer", "")]
    for folder in map(os.path.abspath, folders):
        for library in (folder, os.path.join(folder, "lib")):
            if os.path.exists(f"{folder}/include/sanitizer.h") and os.path.exists(f"{library}/{_LIBRARY}"):
                return Api(nvcc, f"{folder}/include", library)
    raise Unavailable(
        f"The Compute Sanitizer API, which the memory tracer needs, is not in {folders[0]}.",
        "Install cuda-sanitizer-X-Y or the whole CUDA toolkit, or name its folder with -e CHISEL_SANITIZER=FOLDER.",
    )


def nvidia_tracer(api: Api, cache: str) -> str:
    linked = [f"-L{api.library}", "-lsanitizer-public", "-ldl", "-Xlinker", f"-rpath={api.library}"]
    argv = [api.nvcc, *_HOST_FLAGS, "-std=c++17", "-cudart=none", f"-I{api.include}", f"{NATIVE}/nvidia.cpp", *linked]
    whole = ["-Xcompiler", ",".join(_WHOLE[:2]), "-Xlinker", "--exclude-libs=ALL"]
    return _built(cache, "tracer.so", [argv + whole, argv], [f"{api.library}/{_LIBRARY}"])


def patch(api: Api, architectures: Sequence[str], cache: str) -> str:
    targets = [f"-gencode=arch=compute_{name[3:]},code={name}" for name in architectures] or ["-arch=native"]
    argv = [api.nvcc, "--fatbin", "--compile-as-tools-patch", "-std=c++17", *targets, f"-I{api.include}"]
    return _built(cache, "patch.fatbin", [[*argv, f"{NATIVE}/patch.cu"]], [f"{api.library}/{_LIBRARY}"])


def amd_tracer(cache: str) -> str:
    compiler = next(filter(None, map(shutil.which, ("c++", "g++", "amdclang++", "clang++"))), None)
    if not compiler:
        raise Unavailable("The memory tracer needs a C++ compiler, and there is none.", "Install g++.")
    argv = [compiler, "-shared", "-O1", "-fPIC", "-fvisibility=hidden", "-std=c++17", f"{NATIVE}/hip.cpp", "-ldl"]
    return _built(cache, "tracer.so", [argv + _WHOLE, argv], [])


def torch_hook(nvcc: str, tracer: str, torch_folder: str, new_abi: bool, cache: str) -> str:
    libraries = os.path.join(torch_folder, "lib")
    # As PyTorch's releases are built: without NDEBUG its classes have other members.
    argv = [nvcc, *_HOST_FLAGS, "-cudart=none", "-DNDEBUG", f"-D_GLIBCXX_USE_CXX11_ABI={int(new_abi)}"]
    argv += [f"-I{torch_folder}/include", f"{NATIVE}/torch_hook.cpp", f"-L{libraries}", "-lc10", "-ltorch_cpu"]
    if os.path.exists(f"{libraries}/libc10_cuda.so"):
        argv += ["-DWITH_ALLOCATOR", "-lc10_cuda"]
    argv += ["-Xlinker", tracer, "-Xlinker", f"-rpath={libraries}"]
    return _built(cache, "hook.so", [[*argv, f"-std=c++{year}"] for year in (20, 17)], [f"{libraries}/libc10.so"])


def _built(cache: str, name: str, attempts: list[list[str]], inputs: list[str]) -> str:
    """The output of the first command that works."""
    digest = hashlib.sha256(repr(attempts).replace(NATIVE, "").encode())
    for path in [attempts[0][0], *inputs]:
        digest.update(repr((os.stat(path).st_size, os.stat(path).st_mtime_ns)).encode())
    for path in sorted(glob.glob(os.path.join(glob.escape(NATIVE), "*"))):
        with open(path, "rb") as source:
            digest.update(source.read())
    folder = os.path.join(cache, "memory-" + digest.hexdigest()[:16])
    output = os.path.join(folder, name)
    os.makedirs(folder, exist_ok=True)
    os.utime(folder)  # the cache evicts by age
    with open(os.path.join(folder, "lock"), "w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)  # the ranks of one job all come at once
        if not os.path.exists(output):
            _compile(attempts, output)
    return output


def _compile(attempts: list[list[str]], output: str) -> None:
    env = {name: value for name, value in os.environ.items() if not name.endswith("PEND_FLAGS")}  # the user's, for nvcc
    said = ""
    for argv in attempts:
        try:
            done = subprocess.run(
                [*argv, "-o", output + ".draft"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=env,
                timeout=_COMPILE_LIMIT_S,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            said = str(error)
            break
        if done.returncode == 0:
            os.replace(output + ".draft", output)
            return
        lines = done.stdout.decode(errors="replace").splitlines()
        said = next((line for line in lines if "error" in line or "fatal" in line), " ".join(lines[-2:]))
    hint = "It needs CUDA 12 or later (or ROCm), a C++17 compiler, and on NVIDIA a GPU from Volta on."
    raise Unavailable(f"The memory tracer did not compile: {said.strip()[-300:]}", hint)
