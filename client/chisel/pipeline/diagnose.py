"""Gives the diagnosis what it needs from the disk: the run's sources, and what Triton's autotuner measured."""

import contextlib
import functools
import json
import math
import posixpath
import re
import shutil
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from chisel.analysis.explain import explain
from chisel.analysis.source_lines import Sources
from chisel.model.codec import Json
from chisel.model.path_map import LocalPaths
from chisel.model.run import Run
from chisel.pipeline import run_analyses
from chisel.profilers.automatic import TUNING
from chisel.store import sources as store_sources

_LARGEST_SOURCE_BYTES = 1 << 20
_MOST_TUNINGS = 50


def of_job(run: Run, paths: LocalPaths, artifacts: list[Path]) -> None:
    """Uses the sources as they were sent, since the user may have edited them since."""
    folder, sources = run.directory / "sources", {}
    for path in filter(Path.is_file, folder.rglob("*")):
        remote = path.relative_to(folder).as_posix()
        sources[paths.of_synced(remote) or remote] = _lines(path)
    explain(run, sources, paths.find)
    _of_memory(run, paths.find)
    run.autotuned = [found for path in artifacts if path.name == TUNING for found in _autotuned(path)][:_MOST_TUNINGS]


def of_reports(run: Run, reports: list[Path]) -> None:
    """A report names files on another machine. A file of that name beside it is used, if its lines match."""
    quoted = defaultdict(set)
    for launches in (run.counted or {}).values():
        for place in (item.place for launch in launches for item in launch.instructions if item.place):
            quoted[place.file].add((place.line, place.text))
    folders = dict.fromkeys([*(path if path.is_dir() else path.parent for path in reports), Path()])
    homes = [home for folder in folders for home in (folder, folder / "sources", folder.resolve().parent / "sources")]
    sources: Sources = {}
    local: dict[str, str] = {}
    for file, lines in quoted.items():
        name = posixpath.basename(file.replace("\\", "/"))
        for path in (home / name for home in homes):
            with contextlib.suppress(OSError, ValueError):
                if file not in local and path.is_file() and path.stat().st_size <= _LARGEST_SOURCE_BYTES:
                    own = _lines(path)
                    if all(0 < number <= len(own) and text in ("", own[number - 1].strip()) for number, text in lines):
                        local[file] = name if run.kind == "demo" else str(path)
                        sources[local[file]] = own
                        (run.directory / "sources").mkdir(exist_ok=True)
                        shutil.copyfile(path, run.directory / "sources" / name)
    sources |= _kept_beside(run, reports)
    explain(run, sources, local.get)
    _of_memory(run, lambda file: local.get(file) or re.sub(r".*/workspaces/[^/]+/\d+/(\.chisel/src/)?", "", file))


def _kept_beside(run: Run, reports: list[Path]) -> Sources:
    """The artifacts of an earlier run name Python files, which that run kept as they were sent."""
    if not (run.timeline and run.timeline.of("line")):
        return {}
    folders = (path.resolve() if path.is_dir() else path.resolve().parent for path in reports)
    earlier = next((folder.parent for folder in folders if folder.name == "artifacts"), None)
    kept = store_sources.kept_in(earlier) if earlier else {}
    for name, path in kept.items():
        (run.directory / "sources" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, run.directory / "sources" / name)
    return {name: _lines(path) for name, path in kept.items()}


def _of_memory(run: Run, localise: Callable[[str], str | None]) -> None:
    if (recording := run.recording) is None:
        return
    recording.localise(functools.cache(localise))
    run_analyses.of_recording(run, recording)


def _lines(path: Path) -> list[str]:
    return [line.decode(errors="replace") for line in path.read_bytes().splitlines()]


def _autotuned(path: Path) -> list[Json]:
    rounds = defaultdict(list)
    for line in path.read_bytes().splitlines():
        with contextlib.suppress(ValueError, LookupError, TypeError, OverflowError, RecursionError):
            entry = json.loads(line)
            ms = float(entry["ms"][0] if isinstance(entry["ms"], list) else entry["ms"])
            rounds[entry["process"], str(entry["kernel"]), entry["round"]].append((ms, str(entry["config"])))
    found = []
    for (_, kernel, _), trials in rounds.items():
        # A configuration that does not fit the GPU is timed as infinite.
        ranked = [
            (config, round(ms * 1e6))
            for ms, config in sorted(trials, key=lambda trial: trial[0])
            if math.isfinite(ms * 1e6)
        ]
        if ranked:
            names = ("winner", "winner_ns", "runner_up", "runner_up_ns")
            found.append(
                {
                    "kernel": kernel,
                    "tried": len(trials),
                    **dict(zip(names, (*ranked[0], *[*ranked, (None, None)][1]), strict=True)),
                }
            )
    return found
