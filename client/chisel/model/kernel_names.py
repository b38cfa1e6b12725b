"""Each tool demangles a kernel's name in its own way."""

import re

# In this order. PyTorch writes names as GCC does, and Nsight as cu++filt does.
_SPELLINGS = (
    (r"\(anonymous namespace\)::", ""),
    (r" \(instance (\d+)\)\]|#(\d+)\}", r"#\1\2#"),
    (r"\b(\d+)(?:ull|ul|ll|u|l)\b", r"\1"),
    (r"\btrue\b", "1"),
    (r"\bfalse\b", "0"),
    (r"[\[{](?=lambda)|\b(?:const|void)\b", ""),
)


def outline(name: str) -> str:
    """A name without what ncu's default renaming drops: namespaces and the types of constants."""
    return re.sub(r"\((?:unsigned )?\w+\)(?=-?\d)|(?:<unnamed>|\b\w+)::|\s", "", name)


def stem(name: str) -> str:
    """What PyTorch and Nsight agree on. It has no parameters, since Nsight writes T1 for a template's first."""
    for pattern, replacement in _SPELLINGS:
        name = re.sub(pattern, replacement, name)
    name, changes = outline(name), 1
    while changes:
        name, changes = re.subn(r"\([^()]*\)", "", name)
    return name
