"""Causes in how the kernels were built."""

import re

from chisel.analysis.causes.base import Cause
from chisel.model.profile import Finding

_COMPILES = re.compile(r"\bnvcc (?:(?!\bnvcc ).)*\.cu\b")
_HIDES_FLAGS = re.compile(r"\$|--options-file|-optf")
_FOR_ANY = re.compile(r"(?:arch|architecture)[= ](?:native|all)")


def wrong_architecture(nvcc_flags: str, architecture: str | None) -> Finding | None:
    """`nvcc_flags` is all that is known of a build's nvcc commands, and `architecture` is the GPU's, such as sm_90."""
    built_for = {int(number) for number in re.findall(r"\b(?:sm|compute)_(\d{2,3})[af]?\b", nvcc_flags)}
    own = re.fullmatch(r"sm_(\d+)", architecture or "")
    # Machine code runs only within its major version.
    if not own or _FOR_ANY.search(nvcc_flags) or any(number // 10 == int(own[1]) // 10 for number in built_for):
        return None
    if built_for:
        names = ", ".join(f"sm_{number}" for number in sorted(built_for))
    elif _COMPILES.search(nvcc_flags) and not _HIDES_FLAGS.search(nvcc_flags) and int(own[1]) >= 80:
        # That is sm_52, or sm_75 from CUDA 13 on.
        names = "nvcc's default architecture"
    else:
        return None
    evidence = f"The kernels were built for {names}, and this GPU is {architecture}. "
    evidence += "So they ran through PTX, without its newer instructions."
    return Finding("wrong_architecture", evidence, f"Build with -arch={architecture}.")


CAUSES = (Cause("wrong_architecture", "Built for another GPU"),)
