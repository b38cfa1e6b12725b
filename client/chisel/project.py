"""chisel.yaml: a project's root, and the defaults that flags override."""

import functools
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chisel import disk
from chisel.config import as_tuple, check_one_target, read_text
from chisel.errors import UsageError
from chisel.model import option_fields, validate
from chisel.model.codec import RESULTS_NAME, Json
from chisel.model.request import Request

if TYPE_CHECKING:
    import yaml

FILE_NAME = "chisel.yaml"
_DEEPEST = 20
_LARGEST_EXPANDED = 1_000_000

_TEXTS = str | list[str]
_OPTION_NAMES = {option.yaml_key: name for name, option in option_fields.options_of(Request).items() if option.yaml_key}
_OPTION_TYPES = {key: option_fields.types_of(Request)[name] for key, name in _OPTION_NAMES.items()}
_LIST_KEYS = [key for key, kind in _OPTION_TYPES.items() if kind == tuple[str, ...]]
_TYPES = {
    **dict.fromkeys(("host", "gpu_type", "command", "output_dir"), str),
    **_OPTION_TYPES,
    **dict.fromkeys(("files", "setup", "init", "build", *_LIST_KEYS), _TEXTS),
}


@dataclass(frozen=True)
class Project:
    root: Path  # the working directory, where there is no chisel.yaml
    settings: Json | None = field(default=None, repr=False)

    @functools.cached_property
    def workspace(self) -> str:
        """Its name on a target: stable for this laptop and project, and different for any other."""
        label = "".join(letter for letter in self.root.name if letter.isascii() and letter.isalnum())[:16]
        return f"{label or 'project'}-{disk.key_of(disk.client_id(), str(self.root))[:12]}"

    def get(self, key: str) -> str | list[str] | None:
        return (self.settings or {}).get(key)

    def script(self, key: str) -> str | None:
        """A shell script that may be written as a list of commands, each of which must succeed."""
        value = self.get(key)
        if isinstance(value, list):
            return " &&\n".join(f"{{ {line.strip()}\n}}" for line in value) or None
        return value

    def files(self, request: Request) -> tuple[str, ...]:
        """Paths under the root that every run takes along."""
        if self.settings is None or "files" in self.settings:
            return as_tuple(self.get("files"))
        needs_project = not request.files or any(key in self.settings for key in ("setup", "init", "build"))
        return (".",) if needs_project else ()

    def results_root(self, cwd: Path, output_dir: str | None) -> Path:
        if output_dir:
            return _results_folder(cwd, output_dir)
        return _results_folder(self.root, (self.settings or {}).get("output_dir", RESULTS_NAME))

    def complete(self, request: Request) -> Request:
        """The request with this project's defaults filled in, checked."""
        settings = self.settings or {}
        if "command" in settings and not request.command and not request.files:
            # The command was written for the project's root.
            output_dir = request.output_dir and str(self.results_root(Path(request.cwd), request.output_dir))
            request = replace(request, command=settings["command"], cwd=str(self.root), output_dir=output_dir)
        if not (request.host or request.gpu_type):
            request = replace(request, host=settings.get("host"), gpu_type=settings.get("gpu_type"))
        values = {**settings, **{key: as_tuple(self.get(key)) for key in _LIST_KEYS}, "build": self.script("build")}
        defaults = {name: values.get(key) for key, name in _OPTION_NAMES.items()}
        merged = option_fields.merge(defaults, replace(request, python=request.python or None))
        merged["pull"] = tuple(pattern.replace(os.sep, "/") for pattern in merged["pull"])
        request = replace(request, **merged)
        request.check()
        return request


def find(cwd: Path) -> Project:
    for folder in (cwd, *cwd.parents):
        if (folder / FILE_NAME).is_file():
            return Project(folder, _read(folder / FILE_NAME))
    return Project(cwd)


def existing(folder: Path, typed: str, source: str = "the path given with -f") -> Path:
    path = Path(os.path.abspath(folder / os.path.expanduser(typed)))
    if not typed or not path.exists():
        raise UsageError(f"There is no file or folder {typed!r} in {folder}.", f"Check {source}.")
    if not (path.is_file() or path.is_dir()) or not path.name:
        raise UsageError(f"{path} cannot be sent.", "Name an ordinary file, or a folder below the root.")
    return path


def _results_folder(base: Path, typed: str) -> Path:
    try:
        return (base / Path(typed).expanduser()).resolve()
    except RuntimeError as error:  # an unknown user after ~, or a loop of links
        hint = f"Correct -o, or output_dir in {FILE_NAME}."
        raise UsageError(f"Results cannot go to {typed!r}: {str(error).rstrip('.')}.", hint) from error


def _read(path: Path) -> Json:
    data, spelled = _parse(path)
    if isinstance(data, dict):
        data = {key: value for key, value in data.items() if value is not None}
        if isinstance(data.get("env"), dict):
            data["env"] = spelled["env"]  # so that 010, 1.10 and `on` stay what was typed
    settings = validate.settings({} if data is None else data, _TYPES, str(path))
    check_one_target(settings, str(path))
    return settings


def _parse(path: Path) -> tuple[Any, Any]:
    """The document twice: with YAML's types, and with every scalar as the text that was typed."""
    import yaml

    try:
        document = yaml.compose(read_text(path), yaml.SafeLoader)
        if document is None:
            return None, None
        _check_nodes(document, path)
        # In this order, because the first resolves merge keys in the nodes themselves.
        data = yaml.SafeLoader("").construct_document(document)
        return data, yaml.BaseLoader("").construct_document(document)
    except RecursionError as error:
        raise _too_deep(path) from error
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise UsageError(f"{path} is not valid YAML: {' '.join(str(error).split())}", "Correct that line.") from error
    except (LookupError, AttributeError, TypeError) as error:  # how PyYAML fails on `!!bool maybe`
        raise UsageError(f"{path} has a value that does not fit its !! tag.", "Remove the tag.") from error


def _check_nodes(document: "yaml.Node", path: Path) -> None:
    """Visits an anchor once for each alias of it, so a few lines that expand without bound are refused."""
    pending, size = [(document, 0)], 0
    while pending:
        node, depth = pending.pop()
        size += len(node.value)
        if depth > _DEEPEST:
            raise _too_deep(path)
        if size > _LARGEST_EXPANDED:
            message = f"{path} holds more than {_LARGEST_EXPANDED:,} characters, with its aliases written out."
            raise UsageError(message, "Use fewer aliases, and move long scripts into files of their own.")
        if isinstance(node.value, list):
            for item in node.value:
                children = item if isinstance(item, tuple) else (item,)  # a mapping holds pairs
                pending += [(child, depth + 1) for child in children]
        elif found := re.search(r"[\0\ud800-\udfff]", node.value):
            where = f"Line {node.start_mark.line + 1} of {path}"
            raise UsageError(f"{where} holds {found[0]!r}, which no command or path can.", "Remove that escape.")


def _too_deep(path: Path) -> UsageError:
    return UsageError(
        f"{path} is nested more than {_DEEPEST} deep, or has an anchor that contains itself.",
        "Give each setting a value, a list of values or, for env, names with values.",
    )


def results_root(output_dir: str | os.PathLike[str] | None) -> Path:
    """For a command that is typed in the working directory."""
    cwd = Path.cwd()
    if output_dir:
        return Project(cwd).results_root(cwd, os.fspath(output_dir))
    return find(cwd).results_root(cwd, None)
