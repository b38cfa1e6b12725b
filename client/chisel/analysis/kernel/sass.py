"""What a kernel's instructions add up to, and which instruction a stall is really about."""

import re
from collections import Counter

from chisel.model.counters import Instruction

LOADS, STORES = re.compile(r"LDG|LD(\.|$)"), re.compile(r"STG|ST(\.|$)")
LOCAL, ATOMIC, BARRIER = re.compile(r"LDL|STL"), re.compile(r"ATOM|RED(?!UX)"), re.compile(r"BAR")
FP64 = re.compile(r"D(ADD|MUL|FMA|SETP)|[FI]2[FI].*F64")
FUSED = re.compile(r"FFMA|HFMA2|DFMA")
_CONVERSION = re.compile(r"F2F\.F64\.F32|F2F\.F32\.F64")
ARITHMETIC = re.compile(r"([FDH])(ADD|MUL|FMA)(2?)")
_TENSOR = re.compile(r"([HQID])(G?)MMA\.(?:SP\.)?(?:(\d+)x(\d+)x(\d+)|(16|8)(8)(\d+))")
_PRECISIONS = {"F": "fp32", "D": "fp64", "H": "fp16"}
_TENSOR_PRECISIONS = {"H": "tensor_fp16", "Q": "tensor_fp8", "I": "tensor_int8", "D": "tensor_fp64"}
_REGISTER = re.compile(r"\bR(\d+)")
_LOOK_BACK = 400


def totals(code: list[Instruction]) -> dict[str, float]:
    sums: Counter[str] = Counter()

    def add(**amounts: float) -> None:
        sums.update(amounts)

    add(flops_fp32=0, local_instructions=0, conversions=0, divisions=0, ideal_bytes=0)
    for at, item in enumerate(code):
        opcode = item.opcode
        add(instructions=item.executed, threads=item.threads, local_sectors=item.local_sectors)
        add(ideal_bytes=32 * item.ideal_sectors, conversions=item.executed if _CONVERSION.match(opcode) else 0)
        add(**_operations(item))
        for kind, pattern in (("load", LOADS), ("store", STORES)):
            if pattern.match(opcode):
                add(**{f"{kind}_sectors": item.sectors, f"ideal_{kind}_sectors": min(item.sectors, item.ideal_sectors)})
        if LOADS.match(opcode) or opcode.startswith("LDS"):
            add(load_instructions=item.executed)
        if LOADS.match(opcode) and re.search(r"\.(64|128)", opcode):
            add(wide_loads=item.executed)
        if STORES.match(opcode):
            add(stores=item.executed, wide_stores=item.executed if re.search(r"\.(64|128)", opcode) else 0)
        if re.match(r"LDG.*\.[US]16", opcode):
            add(half_loads=item.executed)
        if opcode.startswith("I2F") and ".RP" in opcode:  # how the compiler begins an integer division
            add(divisions=item.executed)
        if FP64.match(opcode):
            add(fp64_instructions=item.executed)
        if LOCAL.match(opcode):
            add(local_instructions=item.executed)
        if opcode.startswith("ATOMS"):
            add(shared_atomics=item.executed, shared_atomic_retries=_retries(code, at))
            add(atomic_wavefronts=max(0, item.wavefronts - item.ideal_wavefronts))
        else:
            add(wavefronts=item.wavefronts, excess_wavefronts=max(0, item.wavefronts - item.ideal_wavefronts))
    # Where a column was not exported, its zeros must not replace what the raw page measured.
    found: dict[str, float] = {
        name: value for name, value in sums.items() if value or not re.search("sectors|bytes", name)
    }
    if not sums["wavefronts"]:
        found = {name: value for name, value in found.items() if not name.endswith("wavefronts")}
    if not sums["instructions"]:
        return {}
    if not sums["threads"]:  # that column was not exported
        return {name: value for name, value in found.items() if not name.startswith(("flops_", "fused_", "unfused_"))}
    return {**found, "lanes": sums["threads"] / sums["instructions"]}


def _operations(item: Instruction) -> dict[str, float]:
    opcode = item.opcode
    if tensor := _TENSOR.match(opcode):
        m, n, k = map(int, filter(None, tensor.groups()[2:]))
        precision = "tensor_tf32" if "TF32" in opcode else _TENSOR_PRECISIONS[tensor[1]]
        return {f"flops_{precision}": 2 * m * n * k * item.threads / (128 if tensor[2] else 32)}
    arithmetic = ARITHMETIC.match(opcode)
    # The compiler also loads constants and converts halves with these.
    if arithmetic is None or "-RZ, RZ" in item.text or opcode.startswith("HADD2.F32"):
        return {}
    precision, is_fused = _PRECISIONS[arithmetic[1]], arithmetic[2] == "FMA"
    flops = item.threads * (1 + is_fused) * (2 if arithmetic[3] else 1)
    return {f"flops_{precision}": flops, f"{'fused' if is_fused else 'unfused'}_{precision}": item.threads}


def _retries(code: list[Instruction], at: int) -> float:
    """A float's atomic in shared memory is a loop of compare-and-swap, which ends when the code after it runs."""
    after = [item.executed for item in code[at + 1 : at + 8] if item.executed]
    return max(0.0, code[at].executed - min(after)) if "CAS" in code[at].opcode and after else 0.0


def awaited_load(code: list[Instruction], at: int) -> Instruction:
    """A warp stalls where it first needs a value, which can be lines after the load."""
    needed = {int(number) for number in _REGISTER.findall(code[at].text)}
    for item in reversed(code[max(0, at - _LOOK_BACK) : at]):
        if (LOADS.match(item.opcode) or LOCAL.match(item.opcode)) and (target := _REGISTER.search(item.text)):
            width = 4 if ".128" in item.opcode else 2 if ".64" in item.opcode else 1
            if needed.intersection(range(int(target[1]), int(target[1]) + width)):
                return item
    return code[at]


def awaited_barrier(code: list[Instruction], at: int) -> Instruction:
    """Returns the barrier before an instruction, since a barrier's samples land on the instruction after it."""
    return next((item for item in reversed(code[max(0, at - 8) : at + 1]) if BARRIER.match(item.opcode)), code[at])
