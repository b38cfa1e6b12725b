# /// script
# dependencies = []
# ///
"""Call a HIP library through ctypes. vector_add_hip.hip has the line that builds the library.

chisel profile --rocprofv3="--sys-trace" -f examples/hip_vector_add_test.py \
    -f examples/libvector_add_hip.so "python hip_vector_add_test.py"
"""

import ctypes
from pathlib import Path

COUNT = 1 << 20

library = ctypes.CDLL(str(Path(__file__).resolve().with_name("libvector_add_hip.so")))
Vector = ctypes.c_float * COUNT
a, b, out = Vector(*range(COUNT)), Vector(*[1.0] * COUNT), Vector()
library.vector_add(a, b, out, COUNT)
if out[-1] != COUNT:
    raise SystemExit(f"wrong sum: {out[-1]}, expected {COUNT}")
print(f"added {COUNT} numbers")
