"""Requirements such as `numpy @ file:///croot/numpy_1708638617955/work`, which `pip freeze` writes.

The path is where the package was built or installed from, and it seldom exists on the target.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from packaging.requirements import Requirement

# conda-build names its folder after the package and the time, as in numpy_1708638617955.
_CONDA_FOLDER = re.compile(r"_\d{10,13}/|/(croot|conda-bld|feedstock_root)/")
# These belong to conda itself. The package index lacks them, or has something else under their names.
_CONDA_TOOL = re.compile(r"(?i)(ana)?conda([-_].*)?|(lib)?mamba(py)?|menuinst|navigator[-_]updater")


@dataclass(frozen=True)
class Frozen:
    line: str  # as written
    url: str
    requirement: Requirement  # without the path: what a Python must have for the line to be met

    @property
    def is_from_conda(self) -> bool:
        return bool(_CONDA_FOLDER.search(self.url))

    @property
    def is_conda_tool(self) -> bool:
        return self.is_from_conda and bool(_CONDA_TOOL.fullmatch(self.requirement.name))


def recognise(line: str, requirement: Requirement | None) -> Frozen | None:
    if requirement is None or not (requirement.url or "").startswith("file:///"):
        return None
    from packaging.requirements import Requirement
    from packaging.specifiers import SpecifierSet

    frozen = Frozen(line, str(requirement.url), Requirement(str(requirement)))
    frozen.requirement.url = None
    # A wheel that the user chose pins its version. A wheel from conda is only a by-product of its build.
    wheel = re.search(r"/[\w.]+-(\d+(?:\.\d+)*(?:(?:a|b|rc|\.post|\.dev)\d+)*)[-+%][^/]*\.whl(#|$)", frozen.url)
    if wheel and not frozen.is_from_conda:
        frozen.requirement.specifier = SpecifierSet(f"=={wheel[1]}")
    return frozen


def remark(lacking: list[Frozen]) -> str:
    """Says where the packages come from that the target does not have."""
    sentences = []
    if names := [one.requirement.name for one in lacking if one.is_from_conda]:
        sentences.append(
            f"The target lacks {_listed(names)}, listed by conda's build folder and without a version, so the package "
            "index's latest is installed. `pip list --format=freeze` writes a list with versions."
        )
    if names := [one.requirement.name for one in lacking if not one.is_from_conda]:
        sentences.append(
            f"The target lacks {_listed(names)}, listed by a file:// path, which has to exist there. "
            "To install from the package index instead, write NAME==VERSION."
        )
    return " ".join(sentences)


def _listed(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
