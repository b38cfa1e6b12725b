"""`chisel profile` and `chisel run`."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from chisel import pipeline
from chisel.cli import options
from chisel.cli.help_text import SectionedCommand
from chisel.cli.output import Printer, print_json, print_plan
from chisel.errors import UsageError
from chisel.model.codec import Json
from chisel.model.request import Focus, Request, memory_flags

if TYPE_CHECKING:
    from chisel.model.run import Run

_NSIGHT_FLAGS = ("--nsys", "--ncu", "--ncompute")
_PROFILER_FLAGS = (*_NSIGHT_FLAGS, "--rocprofv3")
_MEMORY_TOOLS = "footprint,hotness,heatmap,blocks,reuse,trace,tensors,timeline"


def _names_tools(word: str) -> bool:
    """Whether a word names memory tools, even misspelt. As COMMAND it would fail only after a GPU was rented."""
    from difflib import get_close_matches
    from importlib.metadata import entry_points

    if not re.fullmatch(r"\w+(,\w+)*", word):
        return False
    known = [*_MEMORY_TOOLS.split(","), *entry_points(group="chisel.memory_tools").names]
    return "," in word or bool(get_close_matches(word, known, cutoff=0.8))


class RunCommand(SectionedCommand):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta["words"] = args[end + 1 :]
        ours = {name for parameter in self.get_params(ctx) for name in parameter.opts}
        arguments = []
        for word, after in zip(args[:end], [*args[1:end], "."], strict=False):
            # A bare --nsys takes the next word only if that can be nothing but its flags.
            is_flags = not after or (after.startswith("-") and after.partition("=")[0] not in ours)
            if is_flags and word in _NSIGHT_FLAGS and after and not set(after) & set("= "):
                hint = f"Quote its flags as one word, as in {word}='{after} ...'."
                raise UsageError(f"It is not clear which words after {word} are its flags.", hint)
            is_bare = not _names_tools(after) if word == "--memory" else word in _PROFILER_FLAGS and not is_flags
            arguments.append(f"{word}=" if is_bare else word)
        return super().parse_args(ctx, arguments)


files_option = click.option(
    "-f", "--file", "--files-to-sync", "files", multiple=True, metavar="PATH", help="A file or folder to send. Repeats."
)
command_argument = click.argument("command", nargs=-1, metavar="[COMMAND | -- WORD...]")


@click.command(cls=RunCommand)
@files_option
@click.option("--nsys", multiple=True, metavar="[=FLAGS]", help="Trace with Nsight Systems.")
@click.option("--ncu", "--ncompute", multiple=True, metavar="[=FLAGS]", help="Read counters with Nsight Compute.")
@click.option("--rocprofv3", multiple=True, metavar="[=FLAGS]", help="Trace or count on an AMD GPU.")
@click.option("--torch", "with_torch", is_flag=True, help="Trace PyTorch's operators, with their shapes and kernels.")
@click.option("--memory", multiple=True, metavar="[=TOOLS]", help=f"Trace memory: {_MEMORY_TOOLS.replace(',', ', ')}.")
@click.option("--profiler", "plugins", multiple=True, metavar="NAME[=FLAGS]", help="Run a plug-in's profiler.")
@options.declared(Focus)
@click.option("--launches", type=int, metavar="N", help="With --memory, trace at most N launches of each kernel.")
@click.option("--sample", type=int, metavar="N", help="With --memory, trace every Nth launch of each kernel.")
@click.option("--block", metavar="X[,Y,Z]", help="The block that --memory=heatmap draws.  [default: 0]")
@click.option("--accesses", type=int, metavar="N", help="How many accesses --memory=trace keeps.  [default: 10000]")
@click.option("--watch", is_flag=True, help="Profile again whenever a file that was sent is saved.")
@options.run_options
@options.cold
@options.sudo
@command_argument
def profile(**given: Any) -> None:
    """Run a program on a GPU and show where its time goes.

    With no COMMAND, a .cu or .hip file is compiled on the target and a .py file is run. COMMAND is one
    string that a shell on the target reads, or words after -- that arrive unchanged. With no profiler
    named, the program is traced, and may run again: for the counters of your own kernels, or to time a
    model's step with no profiler. Repeat --host or --gpu-type to run on several GPUs side by side.

    \b
      chisel profile -f kernel.cu --gpu-type h100
      chisel profile -f train.py --host lab
      chisel profile -f kernel.cu -f kernel.hip --gpu-type h100 --gpu-type mi300x
      chisel profile -f kernel.cu --nsys --ncu='--set full'
      chisel profile -f kernel.cu --memory=footprint,hotness
      chisel profile -f . "python train.py --steps 20"
    """
    named = {name: " ".join(given[name]) for name in ("nsys", "ncu", "rocprofv3") if given[name]}
    named |= {"torch": ""} if given["with_torch"] else {}
    named |= {name: flags for name, _, flags in (plugin.partition("=") for plugin in given["plugins"])}
    limits = {name: given[name] for name in ("launches", "sample", "block", "accesses")}
    named |= memory_flags(",".join(given["memory"]) if given["memory"] else None, limits)
    focus = Focus(**options.values(Focus, given))
    request = replace(request_of(given), profile=True, profilers=named, focus=focus)
    if given["watch"]:
        from chisel.cli import watch

        watch.check(request, given)
        (request,) = options.on_each_target(request, given["hosts"], given["gpu_types"])
        watch.watch(request, Printer(as_json=False, yes=given["yes"]))
    start(request, given)


@click.command(cls=RunCommand)
@files_option
@options.run_options
@options.cold
@command_argument
def run(**given: Any) -> None:
    """Run a program on a GPU, with no profiler.

    \b
      chisel run --host lab nvidia-smi
      chisel run -f . --pull 'out/*.npy' -- python train.py --steps 20
    """
    start(request_of(given), given)


def start(request: Request, given: Json) -> None:
    as_json = given["as_json"]
    printer = Printer(as_json, yes=given["yes"])
    request, *others = options.on_each_target(request, given["hosts"], given["gpu_types"])
    if others:
        from chisel.cli import multi_target

        (multi_target.plan if given["dry_run"] else multi_target.start)([request, *others], printer)
    if given["dry_run"]:
        from chisel.pipeline import dry_run

        (print_json if as_json else print_plan)(dry_run.describe(request, printer))
        return

    def execute(host: str | None) -> Run:
        return pipeline.execute(replace(request, host=host), printer)

    printer.finish(lambda: options.asking_for_host(request.host, as_json, execute))


def request_of(given: Json) -> Request:
    before, after = given["command"], click.get_current_context().meta["words"]
    if (after or len(before) > 1) and before and " " in before[0] and not Path(before[0]).exists():
        raise UsageError(
            f"COMMAND is {before[0]!r}, and more words follow it.", "Give one quoted string, or words after --."
        )
    command = (before[0].strip() and before[0]) if len(before) == 1 and not after else (*before, *after) or None
    return replace(options.request(given), command=command)
