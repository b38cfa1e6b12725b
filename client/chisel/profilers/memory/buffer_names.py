"""Names each buffer after its variable in the program, as far as the source shows it."""

import re
from collections import defaultdict

from chisel.model.memory_trace import Buffer
from chisel.model.profile import Source

_VARIABLE = r"[A-Za-z_]\w*(?:(?:\.|->)\w+|\[[^\]\[]*\])*"
_NAMINGS = (
    re.compile(rf"\b(?:cuda|cu|hip)\w*(?:alloc|Alloc)\w*\s*\([^&,]*&\s*\(?\s*({_VARIABLE})"),
    re.compile(rf"^(?:[\w:<>]+[\s*&]+)*({_VARIABLE})\s*=[^=].*\("),  # x = helper(...)
    re.compile(r"^(?:const\s+)?[\w:]+<.*?>\s+(\w+)\s*[({][^;]*;$"),  # device_vector<float> x(n);
)
_ANOTHER = re.compile(
    r"\)\s*(;\s*[\w:<>*\s]+=[^=]|,\s*\*?\w+\s*(=[^=]*\(.*|\([^()]*\));$)"
)  # as in x = f(n); y = f(n);
_DTYPES = {
    "Float": "float32",
    "Double": "float64",
    "Half": "float16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
}


def shape(text: str) -> str:
    dtype, bracket, sizes = text.partition("[")
    return _DTYPES.get(dtype, dtype.lower()) + bracket + sizes


def give(stacks: dict[Buffer, list[Source]]) -> None:
    """`stacks` has the user's lines that made each allocation, the innermost first."""
    callers: dict[tuple[Source, ...], set[tuple[Source, ...]]] = defaultdict(set)
    for stack in stacks.values():
        for depth in range(len(stack)):
            callers[tuple(stack[: depth + 1])].add(tuple(stack[depth + 1 : depth + 2]))
    for number, (buffer, stack) in enumerate(stacks.items(), 1):
        # A line that several others call is a helper, and the name is at the line that calls it.
        for depth, source in enumerate(stack):
            if name := _variable(source.text or ""):
                buffer.name, buffer.source = name, source
                if len(callers[tuple(stack[: depth + 1])]) == 1:
                    break
        buffer.name = buffer.name or _described(buffer, number)


def _variable(line: str) -> str | None:
    """A line that allocates several buffers names none, since nothing tells which of them this one is."""
    for pattern in _NAMINGS:
        if names := pattern.findall(line):
            is_alone = len(set(names)) == 1 and not (pattern is not _NAMINGS[0] and _ANOTHER.search(line))
            return names[0] if is_alone else None
    return None


def _described(buffer: Buffer, number: int) -> str:
    made_in = buffer.call and buffer.call.names[0].removeprefix("autograd::engine::evaluate_function: ")
    if buffer.kind == "tensor" and made_in:  # one that no operator shows is a workspace, such as cuBLAS's
        return f"{buffer.shape} from {made_in}" if buffer.shape else f"scratch of {made_in}"
    if buffer.kind == "tensor":
        return buffer.shape or "tensor"
    if buffer.holds_tensors:
        return "PyTorch's cache"
    if buffer.kind == "module":
        return "a module's variables"
    return f"a library's allocation in {made_in}" if made_in else f"allocation {number}"
