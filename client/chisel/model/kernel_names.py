"""Shortens and compares kernels' names, which each tool demangles in its own way."""

import re
import zlib

# In this order. PyTorch writes names as GCC does, and Nsight as cu++filt does.
_SPELLINGS = (
    (r"\(anonymous namespace\)::", ""),
    (r" \(instance (\d+)\)\]|#(\d+)\}", r"#\1\2#"),
    (r"\b(\d+)(?:ull|ul|ll|u|l)\b", r"\1"),
    (r"\btrue\b", "1"),
    (r"\bfalse\b", "0"),
    (r"[\[{](?=lambda)|\b(?:const|void)\b", ""),
)
_LAYOUT = r"(?:tensor)?ptr[^\W_]+?mem|tensor\d+o\d|object_at_|Tiled(?:MMA|Copy)_|CopyAtom_"
_CUTE = re.compile(rf"kernel_cutlass_(\w+?)(?:_(?:{_LAYOUT})\w*)?_\d+")
_TEMPLATE = re.compile(
    r"(?:void )?at::native::(?:\(anonymous namespace\)::|<unnamed>::)?"
    r"(\w*elementwise_kernel|reduce_kernel|distribution(?=_elementwise_grid_stride_kernel<))\w*<"
)
_FUNCTOR = re.compile(
    r"\bCUDAFunctor\w*?_(\w+)|\b(\w+?)(?:_kernel\w*|(?:CUDA)?KernelImpl|_?[Ff]unctor|Ops)\b|\blaunch_(\w+)"
)
_WRAPPER = re.compile(r"gpu\w*|[AB]?Unary|Binary|index")
_ELEMENT = re.compile(r"[<,] ?(?:c10::)?(BFloat16|Half|float|double|long|bool)(?=[,>])")


def without_layouts(name: str) -> str:
    """CuTe DSL spells each argument's layout into a kernel's name. A checksum of them still tells variants apart."""
    cute = _CUTE.fullmatch(name) if len(name) < 400 else None
    return f"{cute[1]}<{zlib.crc32(name.encode()) % 0x10000:04x}>" if cute else name


def short_name(name: str) -> str:
    """Without its return type, parameters and PyTorch's namespaces. run.json has the full name."""
    name = _functor(name) or without_layouts(name)
    name = re.sub(
        r"^void |\(anonymous namespace\)::|<unnamed>::|\bat::native::|\((?:unsigned )?\w+\)(?=-?\d)", "", name
    )
    return without_parameters(name)


def _functor(name: str) -> str | None:
    """PyTorch runs most operators through a few templates, whose arguments hold the operator's name and type."""
    if not (template := _TEMPLATE.match(name)):
        return None
    arguments = name[template.end() : 2000]
    words = (word for found in _FUNCTOR.finditer(arguments) for word in found.groups() if word)
    word = next((word for word in words if not _WRAPPER.fullmatch(word)), None)
    kind = _ELEMENT.search(arguments)
    return word and f"{word}{f'<{kind[1]}>' if kind else ''} [{template[1].removesuffix('_kernel')}]"


def without_parameters(name: str) -> str:
    depth = 0
    if name.endswith(")"):
        for index in reversed(range(len(name))):
            depth += (name[index] == ")") - (name[index] == "(")
            if depth == 0:
                return name[:index] or name
    return name


def outline(name: str) -> str:
    """A name without what ncu's default renaming drops: namespaces and the types of constants."""
    return re.sub(r"\((?:unsigned )?\w+\)(?=-?\d)|(?:<unnamed>|\b\w+)::|\s", "", name)


def stem(name: str) -> str:
    """Returns the part on which PyTorch and Nsight agree. It has no parameters, since Nsight writes T1 for a type."""
    for pattern, replacement in _SPELLINGS:
        name = re.sub(pattern, replacement, name)
    name, changes = outline(name), 1
    while changes:
        name, changes = re.subn(r"\([^()]*\)", "", name)
    return name
