"""The programs that chisel uses on a target: how to find each one, and how to install it. The client reads this too."""

from __future__ import annotations

from typing import NamedTuple


class Tool(NamedTuple):
    name: str  # the executable, and its key under [hosts.NAME.tools]
    vendor: str | None = None  # set for the compilers and profilers that a run on this vendor's GPU may need
    install_hint: str = ""  # for users' own hosts, where chisel installs nothing
    # For rented machines: alternative sets of packages, best first. {cuda} and {rocm} are the image's versions.
    apt_packages: tuple[str, ...] = ()
    version_args: tuple[str, ...] = ("--version",)
    version_index: int = 0  # which of the printed version numbers to take
    help_args: tuple[str, ...] = ()  # makes the tool list its flags
    is_on_job_path: bool = False  # whether its folder is added to a job's PATH


NSYS = Tool(
    "nsys",
    "nvidia",
    "Install Nsight Systems (it comes with the CUDA toolkit)",
    ("cuda-nsight-systems-{cuda}", "nsight-systems"),
    help_args=("profile", "--help"),
)
NCU = Tool(
    "ncu",
    "nvidia",
    "Install Nsight Compute (it comes with the CUDA toolkit)",
    ("cuda-nsight-compute-{cuda}", "nsight-compute"),
    help_args=("--help",),
)
ROCPROFV3 = Tool(
    "rocprofv3",
    "amd",
    "Install rocprofiler-sdk (ROCm 6.2 or later)",
    ("amdrocm-profiler-base{rocm}", "rocprofiler-sdk"),
    version_index=-1,  # ROCm's version, which follows its own
    help_args=("--help",),
)
_NVCC_PACKAGES = ("cuda-compiler-{cuda} cuda-libraries-dev-{cuda} g++",)
_HIPCC_PACKAGES = ("amdrocm-llvm{rocm} amdrocm-runtime-dev{rocm} g++", "hipcc hip-dev g++")
_ALL = (
    Tool("nvcc", "nvidia", "Install the CUDA toolkit", _NVCC_PACKAGES, is_on_job_path=True),
    NSYS,
    NCU,
    Tool("hipcc", "amd", "Install ROCm", _HIPCC_PACKAGES, is_on_job_path=True),
    ROCPROFV3,
    Tool("uv", is_on_job_path=True),
    Tool("cmake", apt_packages=("cmake make g++",), is_on_job_path=True),
    *(Tool(name, version_args=(), is_on_job_path=True) for name in ("nvidia-smi", "rocminfo")),
    Tool("ninja", apt_packages=("ninja-build",), version_args=(), is_on_job_path=True),
    *(Tool(name, version_args=()) for name in ("bash", "stdbuf", "sudo")),
)
TOOLS = {tool.name: tool for tool in _ALL}
VENDOR_TOOLS = {tool.name: tool for tool in _ALL if tool.vendor}
