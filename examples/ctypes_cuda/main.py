# /// script
# dependencies = []
# ///
"""Call a CUDA library through ctypes, building it on the target with make.

chisel profile -f examples/ctypes_cuda --build "make -C ctypes_cuda" "python ctypes_cuda/main.py"
"""

import ctypes
from pathlib import Path

COUNT = 1 << 20

library = ctypes.CDLL(str(Path(__file__).resolve().with_name("libscale.so")))
values = (ctypes.c_float * COUNT)(*[1.5] * COUNT)
status = library.scale(values, ctypes.c_float(4.0), COUNT)
if status or values[-1] != 6.0:
    raise SystemExit(f"CUDA status {status}, last value {values[-1]}")
print(f"scaled {COUNT} numbers")
