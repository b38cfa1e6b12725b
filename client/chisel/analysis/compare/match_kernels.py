"""Finds the same kernel in two runs, also after its signature or its template arguments changed."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable

from chisel.model.kernel_names import without_layouts, without_parameters

_SPELLING = re.compile(r"^void |\((?:unsigned )?\w+\)(?=-?\d)|\(anonymous namespace\)::|<unnamed>::|\.kd$| \[clone .*")
_NAMESPACE = re.compile(r"\b\w+::")
_CONSTANT = re.compile(r"\b(?:\d+[uUlL]*|true|false)\b")


def pair(before: Iterable[str], after: Iterable[str]) -> dict[str, str]:
    """Maps each name in `after` to its counterpart. A name with several possible counterparts is left unmatched."""
    all_before, all_after = list(before), list(after)
    pairs = {name: name for name in set(all_before) & set(all_after)}
    for key in (_respelled, _without_parameters, _without_constants):
        taken = set(pairs.values())
        left = [name for name in all_before if name not in taken], [name for name in all_after if name not in pairs]
        pairs |= _unambiguous(*left, key)
    # Uniqueness is judged among all names, because each of PyTorch's few templates serves many operations.
    taken = set(pairs.values())
    loose = _unambiguous(all_before, all_after, _without_templates)
    return pairs | {new: old for new, old in loose.items() if new not in pairs and old not in taken}


def _unambiguous(before: list[str], after: list[str], key: Callable[[str], str]) -> dict[str, str]:
    groups: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, names in enumerate((before, after)):
        for name in names:
            groups[key(name)][side].append(name)
    return {new[0]: old[0] for old, new in groups.values() if len(old) == len(new) == 1}


def _respelled(name: str) -> str:
    """ncu drops namespaces and the types of constants, and each demangler has its own spacing."""
    return "".join(_NAMESPACE.sub("", _SPELLING.sub("", name)).split())


def _without_parameters(name: str) -> str:
    return without_parameters(_respelled(name))


def _without_constants(name: str) -> str:
    return _CONSTANT.sub("#", _without_parameters(name))


def _without_templates(name: str) -> str:
    return _without_parameters(without_layouts(name)).partition("<")[0] or name
