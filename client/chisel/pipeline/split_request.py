"""What each target gets of a request: its part of --max-cost, and the sources and profilers for its vendor."""

import os
from dataclasses import replace

from chisel import pipeline, profilers
from chisel.cloud import gpu_types
from chisel.errors import UsageError
from chisel.model.host import Machine
from chisel.model.progress import Progress
from chisel.model.request import GPU_SUFFIXES, Request
from chisel.pipeline import choose_target
from chisel.remote.link.session import Remote

_SUFFIXES = {"nvidia": ".cu", "amd": ".hip"}


def label(request: Request) -> str:
    return request.host or request.gpu_type or "default"


def divide(requests: list[Request], progress: Progress) -> list[Request]:
    """Divides --max-cost into equal parts, so that the total holds whatever each target spends."""
    pipeline.check(requests[0])
    rented = [
        request for request in requests if request.gpu_type or choose_target.DROPLET_NAME.fullmatch(label(request))
    ]
    if not rented:
        return requests
    share_usd = requests[0].max_cost_usd and requests[0].max_cost_usd / len(rented)
    if share_usd and len(rented) > 1:
        progress.note(f"--max-cost is for all targets together: each of the {len(rented)} rented gets ${share_usd:.3g}")
    return [
        replace(request, max_cost_usd=share_usd)
        if request in rented
        else replace(request, max_cost_usd=None, down=False)
        for request in requests
    ]


def for_vendor(request: Request, progress: Progress, *, may_contact: bool = True) -> Request:
    """Drops the other vendor's source and profiler from a request that has them for both vendors."""
    vendors = {name: profilers.find(name).vendor for name in request.profilers}
    has_both_profilers = set(_SUFFIXES) <= set(vendors.values())
    has_both_sources = _compiles_both(request)
    if not (has_both_profilers or has_both_sources):
        return request
    other = "amd" if _vendor(request, progress, may_contact) == "nvidia" else "nvidia"
    if has_both_profilers:
        kept = {name: flags for name, flags in request.profilers.items() if vendors[name] != other}
        request = replace(request, profilers=kept)
    if has_both_sources:
        files = tuple(path for path in request.files if not path.endswith(_SUFFIXES[other]))
        request = replace(request, files=files, command=_starting_with(request.command, files))
    return request


def _compiles_both(request: Request) -> bool:
    """A script or a build of the user's own may want both files, and chooses for itself."""
    suffixes = {os.path.splitext(path)[1] for path in request.files}
    if not suffixes.issuperset(GPU_SUFFIXES) or pipeline.check(request).build:
        return False
    return _first_word(request.command).endswith(GPU_SUFFIXES) if request.command else ".py" not in suffixes


def _first_word(command: str | tuple[str, ...]) -> str:
    return command.split()[0] if isinstance(command, str) else command[0]


def _starting_with(command: str | tuple[str, ...] | None, files: tuple[str, ...]) -> str | tuple[str, ...] | None:
    """`mm.cu 4096` becomes `mm.hip 4096`."""
    source = next(path for path in files if path.endswith(GPU_SUFFIXES))
    if not command or os.path.splitext(_first_word(command))[1] == os.path.splitext(source)[1]:
        return command
    return command.replace(_first_word(command), source, 1) if isinstance(command, str) else (source, *command[1:])


def _vendor(request: Request, progress: Progress, may_contact: bool) -> str:
    target, hint = (
        choose_target.choose(request.host, request.gpu_type),
        "Run it alone, with only its own source and profiler.",
    )
    if isinstance(target, choose_target.Cloud):
        vendor = gpu_types.vendor_of(target.gpu_type or label(request).split("-")[1])
    else:
        with Remote(target, progress, request.python or target.python) as remote:
            facts = remote.facts or (remote.probe() if may_contact else None)
        vendor = Machine(target, facts).gpu.vendor if facts else None
        hint = hint if facts else f"A dry run contacts no machine; `chisel doctor --host {target.name}` finds out."
    if vendor is None:
        raise UsageError(f"It is not known whether {label(request)} has an NVIDIA or an AMD GPU.", hint)
    return vendor
