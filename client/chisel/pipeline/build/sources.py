"""Gathers the sources that compile together, and the headers that have to go along."""

import os
import posixpath
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from chisel.errors import UsageError
from chisel.model.request import GPU_SUFFIXES, Request
from chisel.remote.sync.selection import Selection

MIRROR = ".chisel/src"
_LINKED_SUFFIXES = (*GPU_SUFFIXES, ".c", ".cc", ".cpp", ".cxx", ".o", ".a")
# Compiled at first use, since every run imports this and many compile nothing.
_INCLUDE = rb'(?m)^(?:\xef\xbb\xbf)?[ \t]*#[ \t]*include[ \t]*(["<])([^">\r\n]+)[">]'
_FILE_NAME = rb"(?<![\w.+-])[\w.+-]+\.[a-z]\w*"
INCLUDE_FLAGS = ("-I", "-isystem", "--include-path", "--system-include")
_NO_PROGRAM = r"-(o|c|E|S|dc|ptx|cubin|fatbin|shared)|--(output-file|compile|ptx|cubin|shared)(=.*)?"
_DEVICE_DECLARATION = rb"extern\s+__(device|constant)__|__device__[^;{}=#]*\)\s*;"


@dataclass(frozen=True)
class Sources:
    vendor: str
    paths: list[str]  # like every path here, as the compiler sees it from the run's working directory
    mentioned: frozenset[str]  # every file name that the sources, their headers or the flags hold
    flags: list[str]
    shares_device_code: bool
    output: str


def gather(entry: str, selection: Selection, request: Request) -> Sources:
    """Add the sources' headers to the selection, placed so that every #include still resolves."""
    remotes = list(dict.fromkeys([entry, *(name for name in selection.named if name.endswith(_LINKED_SUFFIXES))]))
    if {".cu", ".hip"} <= {posixpath.splitext(name)[1] for name in remotes}:
        raise UsageError("CUDA and HIP sources cannot link into one program.", "Run them one at a time.")
    flags = _split_flags(request.cflags)
    for before, flag in zip(["", *flags], flags, strict=False):
        if re.fullmatch(_NO_PROGRAM, flag) and not before.startswith("-X"):
            raise UsageError(f"With {flag} in --cflags there is no program to run.", "Drop it, or use --build.")
    folders = _include_folders(request)
    named = [selection.local(remote) for remote in remotes]
    included = {header for source in named for header in _headers_of([source], folders)}
    sources = [source for source in named if source not in included] or named  # or it would link twice
    headers = _headers_of(sources, folders)
    placed = _place(sources, headers, folders, selection, posixpath.dirname(entry))
    for path in (*sources, *headers):
        selection.add_file(placed[path], path)
    search = [f"-I{selection.from_cwd(placed[folder])}" for folder in folders]
    texts = [_read(path) for path in (*sources, *headers)]
    return Sources(
        vendor="amd" if entry.endswith(".hip") else "nvidia",
        paths=[re.sub(r"^-", "./-", selection.from_cwd(placed[path])) for path in sources],
        mentioned=frozenset(map(os.fsdecode, re.findall(_FILE_NAME, b" ".join([*texts, *map(os.fsencode, flags)]))))
        | {path.name for path in headers},
        flags=[
            *(flag for flag in search if flag not in flags),
            *flags,
            *(["-I."] if MIRROR in placed[sources[0]] else []),
        ],
        shares_device_code=len(sources) > 1 and any(re.search(_DEVICE_DECLARATION, text) for text in texts),
        output=".chisel/bin/" + re.sub(r"[^\w.-]", "_", Path(entry).stem),
    )


def take_headers_along(selection: Selection, request: Request) -> None:
    """Adds the headers for a user's own build, at the same paths relative to their source or to -I."""
    folders = _include_folders(request)
    for remote in [name for name in selection.named if name.endswith(_LINKED_SUFFIXES)]:
        source = selection.local(remote)
        for header in _headers_of([source], folders):
            bases = [(source.parent, posixpath.dirname(remote))]
            if any(map(header.is_relative_to, folders)):
                bases.append((Path(request.cwd), selection.cwd))
            for base, there in bases:
                if header.is_relative_to(base):
                    landing = posixpath.join(there, header.relative_to(base).as_posix())
                    if selection.is_free_for(landing, header):
                        selection.add_file(landing, header)


def _include_folders(request: Request) -> list[Path]:
    named = flag_values(_split_flags(request.cflags), *INCLUDE_FLAGS)
    folders = [Path(os.path.abspath(Path(request.cwd, folder))) for folder in named]
    return [folder for folder in folders if _is_users_own(folder, Path(request.cwd))]


def _split_flags(text: str | None) -> list[str]:
    try:
        return shlex.split(text or "")
    except ValueError as error:
        raise UsageError(f"Cannot split --cflags: {str(error).lower()}.", "Balance its quotes.") from error


def flag_values(flags: list[str], *names: str) -> list[str]:
    pairs = zip(flags, [*flags[1:], ""], strict=False)
    values = [
        flag[len(name) :].lstrip("=") or after for flag, after in pairs for name in names if flag.startswith(name)
    ]
    return list(filter(None, values))


def _is_users_own(folder: Path, cwd: Path) -> bool:
    """Excludes folders such as /usr/include and /opt/cutlass, which mean the target's even if the laptop has them."""
    is_system = folder.parts[1:2] in (("usr",), ("opt",)) and not folder.is_relative_to(cwd)
    return folder.is_dir() and not is_system and folder.drive == cwd.drive


def _headers_of(sources: list[Path], folders: list[Path]) -> list[Path]:
    seen = dict.fromkeys(sources)
    pending = list(sources)
    while pending:
        path = pending.pop()
        for opening, name in re.findall(_INCLUDE, _read(path)):
            name = name.decode(errors="replace")
            places = [] if os.path.isabs(name) else [path.parent, *folders] if opening == b'"' else folders
            candidates = (Path(os.path.normpath(folder / name)) for folder in places)
            header = next(filter(os.path.isfile, candidates), None)
            if header and header not in seen:
                seen[header] = None
                pending.append(header)
    return list(seen)[len(sources) :]


def _place(
    sources: list[Path], headers: list[Path], folders: list[Path], selection: Selection, beside: str
) -> dict[Path, str]:
    """Beside the first source if everything fits there; otherwise in a mirror of the local layout."""
    paths = [*sources, *headers, *folders]
    base = sources[0].parent
    if all(path.is_relative_to(base) for path in paths):
        placed = {path: posixpath.join(beside, *path.relative_to(base).parts) for path in paths}
        if all(selection.is_free_for(remote, path) for path, remote in placed.items()):
            return placed
    base = Path(os.path.commonpath([base, *paths]))
    return {path: selection.landing(posixpath.join(MIRROR, *path.relative_to(base).parts)) for path in paths}


def _read(path: Path) -> bytes:
    try:
        return b"" if path.suffix in (".o", ".a") else path.read_bytes()
    except OSError:
        return b""  # hashing it reports the reason
