"""Stands in for `python SCRIPT`: makes the script's first imports ahead of time, waits, and then runs it.

Its argument is a folder of chisel_agent/warm/standby.py. It serves one script and is never forked, so no run sees
another's state, and each draws its own random seeds. Whatever goes wrong before the answer, the script does not run
here.
"""

from __future__ import annotations

import builtins
import importlib.machinery
import json
import os
import select
import site
import sys
import types
from typing import Any, Iterable

_INSTALLED = (".dist-info", ".egg-info", ".pth")


class _Misses:
    """The last finder on sys.meta_path, which therefore sees each optional module that is absent."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    def find_spec(self, name: str, *_: object) -> None:
        self.names.add(name)


def _stamp(path: str) -> object:
    try:
        info = os.stat(path)
    except OSError:
        return None
    return info.st_ino, info.st_size, info.st_mtime_ns


def _names_in(folder: str) -> list[str]:
    return os.listdir(folder) if os.path.isdir(folder) else []


def _packages(folders: Iterable[str]) -> dict[str, object]:
    paths = (os.path.join(folder, name) for folder in folders for name in _names_in(folder) if name != "__pycache__")
    return {path: path.endswith(_INSTALLED) and _stamp(path) for path in paths}


def _loaded_files() -> set[str]:
    # Not getattr, which a lazy module answers by importing.
    modules = (module for module in list(sys.modules.values()) if issubclass(type(module), types.ModuleType))
    files = {sys.executable, *(object.__getattribute__(module, "__dict__").get("__file__") for module in modules)}
    if os.path.exists("/proc/self/maps"):
        with open("/proc/self/maps", errors="surrogateescape") as maps:
            files.update(line[line.find("/") : -1] for line in maps if ".so" in line)
    return {path for path in files if isinstance(path, str)}


def _read(folder: str, name: str) -> Any:
    with open(os.path.join(folder, name), "rb") as file:
        return json.load(file)


def stand_by(folder: str) -> list[str]:
    """Returns the script and its arguments, with the process as a fresh Python would have it after those imports."""
    plan, misses = _read(folder, "plan.json"), _Misses()
    sees_own_folder = not getattr(sys.flags, "safe_path", False)
    if sees_own_folder:
        del sys.path[0]
    search_path = [*sys.path, site.getusersitepackages()]  # which is on the path only once it exists
    packages = _packages(search_path)

    sys.meta_path.append(misses)
    names: dict[str, object] = {}
    exec("\n".join(plan["imports"]), names)
    sys.meta_path.remove(misses)

    stamps = {path: _stamp(path) for path in _loaded_files()}
    bell = os.open(os.path.join(folder, "bell.pipe"), os.O_RDWR)
    # A warning about an import would have named the script's line.
    is_unfit = "__warningregistry__" in names or sys.modules["torch"].cuda.is_initialized()
    # The monitor ends an unused standby. This time limit is for when the monitor was killed.
    if is_unfit or not select.select([bell], [], [], 2 * plan["idle_s"])[0]:
        os._exit(0)
    os.close(bell)

    order = _read(folder, "order.json")
    os.chdir(order["cwd"])
    home = os.path.dirname(os.path.realpath(order["command"][0]))
    beside = {name.partition(".")[0] for name in _names_in(home) if name.endswith((".py", ".so")) or "." not in name}
    is_fresh = (
        packages == _packages(search_path)
        and all(_stamp(path) == stamp for path, stamp in stamps.items())
        and not beside & {*sys.modules, *misses.names}
        and os.path.isfile(order["command"][0])
    )
    os.mkdir(os.path.join(folder, "taken" if is_fresh else "stale"))
    if not is_fresh:
        os._exit(0)
    for name, value in order["login"].items():
        os.environ.pop(name, None)
        os.environ.update({} if value is None else {name: value})
    if sees_own_folder:
        sys.path.insert(0, home)
    importlib.invalidate_caches()
    command: list[str] = order["command"]
    return command


def _new_main() -> dict[str, Any]:
    module = types.ModuleType("__main__")
    sys.modules.update(dict.fromkeys({"__main__", "__mp_main__"} & sys.modules.keys(), module))
    vars(module).update({name: value for name, value in globals().items() if name in ("__annotations__", "__cached__")})
    return vars(module)


def run(command: list[str]) -> None:
    names = _new_main()
    path = os.path.join(os.getcwd(), command[0]) if sys.version_info >= (3, 9) else command[0]
    loader = importlib.machinery.SourceFileLoader("__main__", path)
    names.update(__file__=path, __loader__=loader, __builtins__=builtins)
    sys.argv[:] = getattr(sys, "orig_argv", [])[1:] = command
    try:
        exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), names)
    except BaseException as error:
        if not isinstance(error, SystemExit):
            _hide_own_frames()
        raise  # so that Python itself chooses the exit code, and finalizes what the script left open


def _hide_own_frames() -> None:
    report = sys.excepthook

    def report_the_rest(kind: type[BaseException], error: BaseException, trace: types.TracebackType | None) -> None:
        while trace and trace.tb_frame.f_globals is globals():
            trace = trace.tb_next
        report(kind, error.with_traceback(trace), trace)

    sys.excepthook = report_the_rest


if __name__ == "__main__":
    run(stand_by(sys.argv[1]))
