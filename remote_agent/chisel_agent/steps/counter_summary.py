"""The summary that both counter steps write as an artifact."""

from __future__ import annotations

import contextlib
import json
from typing import Any, Iterator


@contextlib.contextmanager
def summarised(path: str) -> Iterator[dict[str, Any]]:
    """A summary to fill in. An error ends up in it, since the timeline is worth keeping whatever went wrong."""
    summary: dict[str, Any] = {"chosen": []}
    try:
        yield summary
    except Exception as error:
        summary["problem"] = f"{type(error).__name__}: {error}"
    with open(path, "w") as file:
        json.dump(summary, file)
