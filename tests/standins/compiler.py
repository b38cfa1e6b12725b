"""nvcc and hipcc: checks the GPU flags, and compiles the host code with the system's C++ compiler."""

import os
import re
import sys

from common import log_call

if sys.argv[1:] == ["--version"]:
    is_nvcc = os.environ["STANDIN_TOOL"] == "nvcc"
    print("Cuda compilation tools, release 13.0, V13.0.88" if is_nvcc else "HIP version: 6.4.43482")
    sys.exit()
log_call()
GPU_FLAGS = {
    "nvcc": r"-lineinfo|-G|-rdc=true|-gencode|arch=compute_\w+,code=sm_\w+|-arch=\w+",
    "hipcc": r"-gline-tables-only|-fgpu-rdc|--offload-arch=gfx\w+",
}
words = []
for word in sys.argv[1:]:
    if word.endswith((".cu", ".hip")):
        words += ["-x", "c++", word, "-x", "none"]
    elif not re.fullmatch(GPU_FLAGS[os.environ["STANDIN_TOOL"]], word):
        words.append(word)
os.execvp("c++", ["c++", "-D__global__=", "-D__device__=", *words])
