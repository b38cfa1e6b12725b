"""Decides whether a run's Python may be started ahead of time. In any doubt, it may not."""

import ast
import re
import shlex
import sys
import warnings
from dataclasses import replace
from pathlib import Path

from chisel import config
from chisel.pipeline.build.program import words_of
from chisel.pipeline.prepare import PreparedRun
from chisel.profilers.flags import Flags
from chisel.profilers.launch import Launch
from chisel.profilers.nsys import steps as nsys
from chisel_agent.protocol import Step

_IDLE_S = 600
# Importing these reads no file of the user's and leaves the GPU alone.
_HARMLESS = {*sys.stdlib_module_names, "numpy", "torch", "triton"} - {"antigravity"}
# With these alone, a script sets no variable, warning filter or search path that a later import would depend on.
_SELF_CONTAINED = {"__future__", "argparse", "collections", "contextlib", "dataclasses", "functools", "itertools"}
_SELF_CONTAINED |= {"json", "math", "numpy", "pathlib", "random", "statistics", "time", "torch", "triton", "typing"}
# torch._dynamo imports parts of the last two, which would hide that a script forgot to import them.
_DOUBTFUL = {"__import__", "multiprocessing", "fork", "hub", "environ", "putenv", "distributed", "fx"}
_UNSEEN_CODE = re.compile(r"torch\._|(?<![.\w])(?:exec|eval)\b")  # not a model's .eval()
_COMPILER = "if hasattr(__import__('torch'), 'compile'): import torch._dynamo"
_ONLY_WORDS = re.compile(r"""([\w@%+=:,./ -]|'[^']*'|"[^"$`\\!]*")*""")


def offer(steps: list[Step], prepared: PreparedRun, launch: Launch, profilers: dict[str, str]) -> None:
    """Tell the first step that runs the program how a standby would start in its place."""
    command, target = prepared.program.command, launch.machine.target
    words, idle_s = words_of(command), config.seconds_from("CHISEL_STANDBY_S", _IDLE_S)
    if prepared.request.cold or not idle_s or target.is_launched:
        return
    if words[:1] not in (["python"], ["python3"]) or not "".join(words[1:2]).endswith(".py"):
        return
    script = prepared.selection.entries.get(prepared.selection.landing(words[1]))
    if script is None or (isinstance(command, str) and not _ONLY_WORDS.fullmatch(command)):
        return
    step = next(step for step in steps if step["kind"] == "program")
    waiting = [words[0], f"{launch.machine.facts['agent']}/chisel_probes/standby.py", launch.job]
    ahead = replace(launch, argv=[*launch.argv[:2], shlex.join(waiting)] if isinstance(command, str) else waiting)
    if not profilers:
        argv = ahead.plain_step()["argv"]
    elif step["name"] == "nsys" and nsys.can_wait(Flags("nsys", profilers["nsys"]), launch):
        argv = nsys.steps(Flags("nsys", profilers["nsys"]), ahead)[0]["argv"]
    else:
        return
    if imports := first_imports(Path(script[0])):
        step["standby"] = {
            "argv": argv,
            "python": words[0],
            "imports": imports,
            "command": words[1:],
            "idle_s": idle_s,
        }


def first_imports(script: Path) -> list[str]:
    """Returns the import statements that a script runs before anything else, if torch is among them."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return _first_imports(ast.parse(script.read_bytes()))
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def _first_imports(tree: ast.Module) -> list[str]:
    statements, packages = [], set()
    for node in tree.body[ast.get_docstring(tree) is not None :]:
        if not (named := _packages_of(node)) or not named <= _HARMLESS:
            break
        statements.append(ast.unparse(node))
        packages |= named
    if "torch" not in packages:
        return []
    words = set(re.findall(r"\w+", text := ast.unparse(tree)))
    every = {package for node in ast.walk(tree) for package in _packages_of(node)}
    is_plain = every <= _SELF_CONTAINED and words.isdisjoint(_DOUBTFUL) and not _UNSEEN_CODE.search(text)
    # An optimizer or torch.compile imports as much again as torch did.
    if is_plain and ("optim" in words or "torch.compile" in text):
        statements.append(_COMPILER)
    return statements


def _packages_of(node: ast.AST) -> set[str]:
    if isinstance(node, ast.Import):
        return {alias.name.partition(".")[0] for alias in node.names}
    if isinstance(node, ast.ImportFrom):
        return {"." if node.level else (node.module or "").partition(".")[0]}
    return set()
