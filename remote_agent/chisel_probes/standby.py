"""Stands in for `python SCRIPT`: makes the script's first imports ahead of time, waits, and then runs it.

Its argument is a folder of chisel_agent/warm/standby.py. It serves one script and is never forked, so no run sees
another's state, and each draws its own random seeds. Whatever goes wrong before the answer, the script does not run
here.
"""

from __future__ import annotations

import atexit
import builtins
import contextlib
import gc
import importlib.machinery
import json
import os
import select
import site
import sys
import types
import weakref
from typing import Any, Iterable

_INSTALLED = (".dist-info", ".egg-info", ".pth")
# Freeing an object of one of these modules' own C types gives back memory, and does nothing else.
_INERT = (
    "_abc _collections _ctypes _random _struct _thread collections datetime functools itertools "
    "numpy operator re time torch types typing weakref"
)
_SPARED = ("numpy", "sympy", "torch", "triton")
_HEAP_TYPE = 1 << 9
_MOST_OBJECTS = 500_000
_NOTICE_S = 10  # a started driver holds 4 MiB of the GPU, so after that it cannot wait long
_LAZY_DRIVER = 12020  # an older one needs PyTorch to set CUDA_MODULE_LOADING first


class _Misses:
    """The last finder, which so hears of each optional module that is absent."""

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


def _may_act_when_freed(kind: type) -> bool:
    members = vars(kind)
    if "__del__" in members:
        return True
    is_heap_type, package = kind.__flags__ & _HEAP_TYPE, str(kind.__module__).partition(".")[0]
    if package in _INERT.split() or (package == "builtins" and not is_heap_type):
        return False
    if kind.__name__.startswith("pybind11_detail_function_record"):  # PyTorch defines functions when CUDA starts
        return False
    of_c = (types.WrapperDescriptorType, types.MethodDescriptorType)
    return (
        not is_heap_type
        or getattr(members.get("__new__"), "__self__", None) is kind
        or any(type(member) in of_c and member.__objclass__ is kind for member in members.values())
    )


def _calls_back(reference: weakref.ref[object]) -> bool:
    module = getattr(reference.__callback__, "__module__", None)
    return module is not None and str(module).partition(".")[0] not in ("weakref", "_weakrefset", *_SPARED)


def _spare_the_imports(imported: dict[str, object], is_last_handler: bool) -> None:
    """Freeing what the imports made takes Python half a second at exit. Frozen, and out of sys.modules, it stays.

    But it may hold on to something of the script's that has yet to be flushed, such as a file or a database.
    """
    # Code that runs after this, in a handler, a thread or a stream's flush, might import them anew.
    is_last = is_last_handler and len(sys._current_frames()) == 1
    if not _are_inert(gc.get_objects()):  # all that are not frozen
        gc.unfreeze()
        imported.clear()
    elif is_last and sys.stdout is sys.__stdout__ and sys.stderr is sys.__stderr__:
        for name in imported:
            sys.modules.pop(name, None)


def _are_inert(objects: list[Any]) -> bool:
    """With what they hold that the collector does not list. False too if there is more than is worth a look."""
    while objects:
        if len(objects) > _MOST_OBJECTS:
            return False
        kinds = {id(type(one)): type(one) for one in objects}.values()
        if any(_may_act_when_freed(base) for kind in kinds for base in kind.__mro__):
            return False
        if any(_calls_back(one) for one in objects if type(one) is weakref.ref):
            return False
        if len(held := gc.get_referents(*objects)) > _MOST_OBJECTS:
            return False
        objects = list({id(one): one for one in held if not gc.is_tracked(one)}.values())
    return True


def _read(folder: str, name: str) -> Any:
    with open(os.path.join(folder, name), "rb") as file:
        return json.load(file)


def _is_called(bell: int, plan: dict[str, Any]) -> bool:
    patience_s = 2 * plan["idle_s"]  # the keeper ends an unused standby; this is for when the keeper was killed
    while select.select([bell], [], [], patience_s)[0]:
        if b"!" in os.read(bell, 64):
            return True
        if plan["loads_driver"] and _load_driver():
            patience_s = min(plan["idle_s"], _NOTICE_S)
    return False


def _load_driver() -> bool:
    """A fifth of a second, which so passes while the run's request travels. It makes no context."""
    try:
        import ctypes

        driver, version = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    except (ImportError, OSError):
        return False
    driver.cuDriverGetVersion(ctypes.byref(version))
    return version.value >= _LAZY_DRIVER and driver.cuInit(0) == 0


def stand_by(folder: str) -> list[str]:
    """Returns the script and its arguments, with the process as a fresh Python would have it after those imports."""
    plan, misses = _read(folder, "plan.json"), _Misses()
    sees_own_folder = not getattr(sys.flags, "safe_path", False)
    del sys.path[:sees_own_folder]
    search_path = [*sys.path, site.getusersitepackages()]  # which is on the path only once it exists
    packages = _packages(search_path)
    imported: dict[str, object] = {}
    atexit.register(_spare_the_imports, imported, atexit._ncallbacks() == 0)  # the first to register runs last
    sys.meta_path.append(misses)
    names: dict[str, object] = {}
    exec("\n".join(plan["imports"]), names)
    sys.meta_path.remove(misses)
    imported.update(item for item in list(sys.modules.items()) if item[0].partition(".")[0] in _SPARED)
    imported[""] = imported  # a cycle, which only the collector could free
    stamps = {path: _stamp(path) for path in _loaded_files()}
    bell = os.open(os.path.join(folder, "bell.pipe"), os.O_RDWR)
    # A warning about an import would have named the script's line.
    is_unfit = "__warningregistry__" in names or sys.modules["torch"].cuda.is_initialized()
    if is_unfit or not _is_called(bell, plan):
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
    sys.path[:0] = [home] * sees_own_folder
    importlib.invalidate_caches()
    gc.freeze()
    command: list[str] = order["command"]
    return command


def _new_main() -> dict[str, Any]:
    module = types.ModuleType("__main__")
    sys.modules.update(dict.fromkeys({"__main__", "__mp_main__"} & sys.modules.keys(), module))
    vars(module).update({name: value for name, value in globals().items() if name in ("__annotations__", "__cached__")})
    return vars(module)


def run(folder: str, command: list[str]) -> None:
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
        elif isinstance(error.code, (int, type(None))) and not error.code:
            _announce_the_end(folder)
        raise  # so that Python itself chooses the exit code, and finalizes what the script left open
    _announce_the_end(folder)


def _announce_the_end(folder: str) -> None:
    """To the keeper, which from here on watches for the exit."""
    with contextlib.suppress(OSError):
        os.mkdir(os.path.join(folder, f"ending-{os.getpid()}"))


def _hide_own_frames() -> None:
    report = sys.excepthook

    def report_the_rest(kind: type[BaseException], error: BaseException, trace: types.TracebackType | None) -> None:
        while trace and trace.tb_frame.f_globals is globals():
            trace = trace.tb_next
        report(kind, error.with_traceback(trace), trace)

    sys.excepthook = report_the_rest


if __name__ == "__main__":
    run(sys.argv[1], stand_by(sys.argv[1]))
