"""Turns -f paths into a tree: for each path on the target, the local file that lands there."""

import itertools
import json
import os
import posixpath
import re
import shlex
import stat
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from chisel.errors import UsageError
from chisel.model.codec import RESULTS_NAME, RUN_ID
from chisel.project import FILE_NAME, Project, existing
from chisel.remote.sync import ignore
from chisel_agent.protocol import MOST_FILES, MOST_FOLDERS_DEEP

_LITTER = frozenset({".git", "__pycache__", ".DS_Store", RESULTS_NAME})
_DOTENV = re.compile(r"(?!.*\.(example|sample|template)$)(\.env(\..*|rc)?|.*\.env)")
_ENVIRONMENT_FOLDERS = {"bin", "Scripts", "lib", "lib64", "Lib"}
MOST_BYTES = 10**12
_SEND_LESS = "Name a smaller folder, or list data in .chiselignore."


@dataclass
class Selection:
    cwd: str  # where the run happens, relative to the workspace: "" or a POSIX path
    entries: dict[str, tuple[str, os.stat_result]] = field(default_factory=dict)  # remote path to local path
    roots: dict[str, str] = field(default_factory=dict)  # the same for what was named, folders too
    named: list[str] = field(default_factory=list)  # remote paths of single files given with -f
    typed: dict[str, str] = field(default_factory=dict)  # each -f path as typed, to where it landed
    left_out: list[str] = field(default_factory=list)
    outward_links: list[str] = field(default_factory=list)  # remote paths of links that leave the folder they are in
    warnings: list[str] = field(default_factory=list)

    def landing(self, path: str) -> str:
        """A path as the program would write it, from the workspace's root."""
        joined = posixpath.normpath(posixpath.join(self.cwd, path))
        return "" if joined == "." else joined

    def from_cwd(self, remote: str) -> str:
        return posixpath.relpath("/" + remote, "/" + self.cwd)

    def local(self, remote: str) -> Path:
        return Path(self.entries[remote][0])

    def size_of(self, remotes: Iterable[str]) -> int:
        return sum(self.entries[remote][1].st_size for remote in remotes)

    def add(self, remote: str, local: str, info: os.stat_result) -> None:
        other, other_info = self.entries.setdefault(remote, (local, info))
        if other_info is not info:
            if other != local and os.path.realpath(other) != os.path.realpath(local):
                raise _clash(other, local, remote)
            if not stat.S_ISLNK(info.st_mode):
                self.entries[remote] = (local, info)  # a link that was also named goes as its content

    def add_file(self, remote: str, local: Path) -> None:
        self.add(remote, str(local), local.stat())
        self.roots[remote] = str(local)

    def is_free_for(self, remote: str, local: Path) -> bool:
        return remote not in self.entries or self.local(remote).resolve() == local.resolve()

    def check(self) -> None:
        """Before anything is read: refuse what is too large or too deep, and a file where a folder is needed."""
        if (size := self.size_of(self.entries)) > MOST_BYTES:
            largest = max(self.entries.values(), key=lambda entry: entry[1].st_size)[0]
            message = f"The files hold {size / 1e9:,.0f} GB, and a run may send {MOST_BYTES / 1e9:,.0f} GB."
            raise UsageError(f"{message} The largest is {largest}.", _SEND_LESS)
        for folder in {remote.rpartition("/")[0] for remote in self.entries} | {self.cwd}:
            _check_depth(folder)
            while folder:
                if folder in self.entries and not stat.S_ISDIR(self.entries[folder][1].st_mode):
                    raise _clash(self.entries[folder][0], "a folder", folder)
                folder = folder.rpartition("/")[0]


def select(files: tuple[str, ...], project_files: tuple[str, ...], cwd: Path, project: Project) -> Selection:
    selection = Selection("/".join(cwd.relative_to(project.root).parts))
    for typed in project_files:
        local = existing(project.root, typed, f"`files` in {FILE_NAME}; it takes paths, not patterns")
        inside = local.is_relative_to(project.root)
        remote = "/".join(local.relative_to(project.root).parts) if inside else local.name
        _add_input(selection, remote, local, project)
    links_of_project = set(selection.outward_links)
    inputs = {typed: existing(cwd, typed) for typed in files}
    # Links come last and from the top down, once it is known which folders hold them.
    links = sorted(
        (typed for typed in inputs if inputs[typed].is_symlink()), key=lambda typed: len(inputs[typed].parts)
    )
    landings = {}
    for typed in [*(typed for typed in inputs if typed not in links), *links]:
        local = inputs[typed]
        remote = selection.cwd if local == cwd and Path(typed) == Path() else selection.landing(local.name)
        if typed in links:
            remote = _add_where_it_lies(selection, remote, local, project)
        if selection.roots.get(remote) != str(local):
            _add_input(selection, remote, local, project)
        landings[typed] = remote
    selection.typed = {typed: landings[typed] for typed in inputs}
    selection.named = list(dict.fromkeys(landings[typed] for typed in inputs if not inputs[typed].is_dir()))
    _fill_gaps(selection, project)
    for remote in selection.roots:
        if _is_link(selection, remote):  # a folder's content takes the place of the link to it
            del selection.entries[remote]
    for remote in dict.fromkeys(selection.outward_links):
        if _is_link(selection, remote):
            listed = project_files if remote in links_of_project else None
            selection.warnings.append(_link_warning(selection, remote, cwd, listed))
    return selection


def _is_link(selection: Selection, remote: str) -> bool:
    return remote in selection.entries and stat.S_ISLNK(selection.entries[remote][1].st_mode)


def _add_where_it_lies(selection: Selection, remote: str, link: Path, project: Project) -> str:
    """`-f . -f sub/data` must put a link's content at sub/data, which is where the program looks.

    Returns where it lands as a named path: at `remote`, unless another input has that name.
    """
    itself = link.parent.resolve() / link.name
    places = [place for place in dict.fromkeys(selection.outward_links) if selection.local(place) == itself]
    is_taken = remote in selection.roots or any(f"{path}/".startswith(f"{remote}/") for path in selection.entries)
    for place in places:
        _add_input(selection, place, link, project)
    return places[0] if places and is_taken and remote not in places else remote


def _link_warning(selection: Selection, remote: str, cwd: Path, project_files: tuple[str, ...] | None) -> str:
    """`project_files` is given if the link came with them. There, -f would change what else is sent and run."""
    link = selection.local(remote)
    warning = f"{remote} goes as a link to {os.readlink(link)}, outside its folder."
    if not (link.is_file() or link.is_dir()):
        return f"{warning} This machine has no file or folder there, so the target needs its own."
    if project_files is not None:
        files = json.dumps([*project_files, remote], ensure_ascii=False)
        return f"{warning} To send its content, write `files: {files}` in {FILE_NAME}."
    typed = link.relative_to(cwd.resolve()) if link.is_relative_to(cwd.resolve()) else link
    return f"{warning} To send its content, add `-f {shlex.quote(typed.as_posix())}`."


def _add_input(selection: Selection, remote: str, local: Path, project: Project) -> None:
    other = selection.roots.setdefault(remote, str(local))
    if Path(other).resolve() != local.resolve():
        raise _clash(other, str(local), remote)
    if local.is_dir():
        _Walk(selection, local.resolve(), remote).run(ignore.rules_for(local.resolve(), project.root))
    else:
        selection.add_file(remote, local)


def _fill_gaps(selection: Selection, project: Project) -> None:
    """`-f . -f data/w.npy` must also put an ignored file where it lies, which is where the program looks."""
    roots = {remote: Path(local) for remote, local in selection.roots.items()}
    for (outer, folder), local in itertools.product(roots.items(), roots.values()):
        if local != folder and local.is_relative_to(folder):
            remote = posixpath.join(outer, local.relative_to(folder).as_posix())
            if any(
                f"{remote}/".startswith(gap.rstrip("/") + "/") or gap.startswith(f"{remote}/")
                for gap in selection.left_out
            ):
                _add_input(selection, remote, local, project)
    gaps = dict.fromkeys(selection.left_out)
    selection.left_out = [
        gap for gap in gaps if gap not in selection.entries and gap.rstrip("/") not in selection.roots
    ]


def _holds_results(child: os.DirEntry[str]) -> bool:
    return bool(RUN_ID.fullmatch(child.name)) and os.path.exists(f"{child.path}/run.json")


def _check_depth(folder: str) -> None:
    if folder.count("/") >= MOST_FOLDERS_DEEP:
        message = f"{folder[:60]}... is more than {MOST_FOLDERS_DEEP} folders deep."
        raise UsageError(message, "List it in .chiselignore.")


def _clash(first: str, second: str, remote: str) -> UsageError:
    hint = "Rename one, or name the folder that holds both."
    return UsageError(f"Two inputs have one name: {first} and {second} would both land at {remote}.", hint)


class _Folder(NamedTuple):
    path: str  # from the top of the walk: "", or ending in a slash
    rules: ignore.Rules
    is_ignored: bool  # then only its tracked files go


class _Walk:
    def __init__(self, selection: Selection, top: Path, remote: str) -> None:
        self.selection, self.top, self.left_out = selection, top, selection.left_out
        self._prefix = remote + "/" if remote else ""
        self._base = top.as_posix() + "/"
        self._repositories = [""]  # the top, and each clone inside it
        self._tracked: dict[str, set[str]] = {}

    def run(self, rules: ignore.Rules) -> None:
        """Goes one level of depth at a time, so that git is asked only once for each."""
        level = [_Folder("", rules, False)]
        try:
            while level:
                children = [child for folder in level for child in self._list(*folder)]
                level = self._take(children)
        except OSError as error:
            hint = "Make it readable, or list it in .chiselignore."
            raise UsageError(f"Cannot read {error.filename}: {error.strerror}.", hint) from error

    def _list(self, folder: str, rules: ignore.Rules, ignored: bool) -> list[tuple[_Folder, os.DirEntry[str]]]:
        _check_depth(folder[:-1])
        try:
            info = os.stat(self._base + folder)
            with os.scandir(self._base + folder) as listing:
                children = list(listing)
        except FileNotFoundError:
            return []  # it was deleted during the walk
        names = {child.name for child in children}
        if names & {"pyvenv.cfg", "conda-meta"} and not ignored:
            if folder:
                self.left_out.append(self._prefix + folder)
                return []
            if self._prefix == (self.selection.cwd + "/").lstrip("/"):  # `python -m venv .` in the project itself
                self.left_out += [f"{self._prefix}{name}/" for name in sorted(names & _ENVIRONMENT_FOLDERS)]
                children = [child for child in children if child.name not in _ENVIRONMENT_FOLDERS]
        if folder and ".git" in names:
            self._repositories.append(folder)
            rules = replace(rules, repository=self._base + folder, git=())
        if folder and not names.isdisjoint(ignore.FILE_NAMES):
            rules = rules.entering(self._base + folder)
        if not children and (remote := (self._prefix + folder).rstrip("/")):
            self.selection.add(remote, self._base + folder, info)
        parent = _Folder(folder, rules, ignored)
        return [(parent, child) for child in children if child.name not in _LITTER and not _holds_results(child)]

    def _take(self, children: list[tuple[_Folder, os.DirEntry[str]]]) -> list[_Folder]:
        """Adds the files that are not left out, and returns the folders to enter next."""
        entries = [
            ignore.Entry(parent.rules, self._base + parent.path + child.name, child.is_dir(follow_symlinks=False))
            for parent, child in children
        ]
        below, files = [], []
        for (parent, child), entry, rules in zip(children, entries, ignore.judge(entries), strict=True):
            path, is_ignored = parent.path + child.name, parent.is_ignored or rules is None
            is_secret = not entry.is_folder and ".env" in child.name and _DOTENV.fullmatch(child.name)
            if is_secret or (is_ignored and not self._is_tracked(path, parent.rules.fold_case)):
                self.left_out.append(self._prefix + path + ("/" if entry.is_folder else ""))
            elif entry.is_folder:
                below.append(_Folder(path + "/", rules or parent.rules, is_ignored))
            else:
                files.append((path, child))
        if len(self.selection.entries) + len(files) > MOST_FILES:
            raise UsageError(f"With {self.top}, the run has more than {MOST_FILES:,} files.", _SEND_LESS)
        for path, child in files:
            try:
                info = child.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue
            if stat.S_ISREG(info.st_mode):
                self.selection.add(self._prefix + path, child.path, info)
            elif stat.S_ISLNK(info.st_mode):
                self._add_link(path, child.path, info)
            else:
                self.left_out.append(self._prefix + path)
        return below

    def _add_link(self, path: str, local: str, info: os.stat_result) -> None:
        target = os.readlink(local)
        if os.path.isabs(target) or os.path.normpath(os.path.join(path, "..", target)).startswith(".."):
            self.selection.outward_links.append(self._prefix + path)
        self.selection.add(self._prefix + path, local, info)

    def _is_tracked(self, path: str, fold_case: bool) -> bool:
        folder = max(filter(path.startswith, self._repositories), key=len)
        spell = str.lower if fold_case else str
        if folder not in self._tracked:
            self._tracked[folder] = set(map(spell, ignore.tracked_paths(self.top / folder)))
        return spell(path[len(folder) :]) in self._tracked[folder]
