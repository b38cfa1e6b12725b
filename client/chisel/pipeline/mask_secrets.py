"""Masks the values of -e in what a run quotes from its logs. The agent says where in those logs each value is."""

import json
from pathlib import Path

from chisel.model import redact
from chisel.model.codec import Json
from chisel.model.run import Run
from chisel.model.status import Failure
from chisel.pipeline import failures
from chisel.store import runs


def mask(run: Run, result: Json, artifacts: list[Path]) -> None:
    values = _values(run, result, artifacts)
    if values is not None:
        failures.mask_values(run, values)
        return
    run.warnings = [redact.left_out(warning) for warning in run.warnings]
    if run.error:
        run.error = Failure(redact.left_out(run.error.message), run.error.hint)


def _values(run: Run, result: Json, artifacts: list[Path]) -> dict[str, str] | None:
    """Returns None if the values are unknown, as for a job that an older agent ran. Then no quotation is safe."""
    if "value_places" not in result:
        return None
    paths = {artifact["name"]: path for artifact, path in zip(result["artifacts"], artifacts, strict=True)}
    lines: dict[str, list[str]] = {}
    try:
        for place in result["value_places"]:
            if "stream" in place:
                line = _read(run.directory / runs.LOGS[place["stream"]], place)
            else:
                line = json.loads(f'"{_read(paths[place["artifact"]], place)}"')
            lines.setdefault(place["name"], []).append(line)
    except (OSError, ValueError, KeyError):
        return None
    return {name: "\n".join(found) for name, found in lines.items()}


def _read(path: Path, place: Json) -> str:
    with path.open("rb") as file:
        file.seek(place["offset"])
        return file.read(place["size"]).decode(errors="replace")
