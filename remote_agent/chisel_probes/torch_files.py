"""The files that a process's PyTorch traces go into. A `chisel_note` in one says why it is incomplete."""

from __future__ import annotations

import io
import os
import time
from typing import Any, Callable


class TraceFile:
    def __init__(self, folder: str) -> None:
        """Until it is written it holds only a note, so that a process that is killed is not missed in silence."""
        os.makedirs(folder, exist_ok=True)
        self._path = os.path.join(folder, f"{os.getpid()}.{time.time_ns() // 10**6}.pt.trace.json.gz")
        # Outside the artifacts, where half a file would be taken for a report.
        self._draft = os.path.join(os.environ["CHISEL_TORCH_CONTROL"], os.path.basename(self._path)[: -len(".gz")])
        self._pack(io.BytesIO(b'{"traceEvents": []}'), "unsaved")

    def write(self, save: Callable[[str], None], note: str | None) -> None:
        save(self._draft)
        with open(self._draft, "rb") as trace:
            self._pack(trace, note)
        os.remove(self._draft)

    def share(self, result: Any, note: str) -> Any:
        """Keep a result of the program's own profiler. PyTorch saves one only once, so the program gets a stand-in."""
        try:
            self.write(result.save, note)
        except (OSError, RuntimeError):
            return result
        return _Saved(result, self._path)

    def _pack(self, trace: io.BufferedIOBase, note: str | None) -> None:
        import gzip
        import shutil

        with gzip.open(self._draft + ".gz", "wb", compresslevel=1) as packed:
            head = trace.read(4096)
            packed.write(head.replace(b"{", f'{{"chisel_note": "{note}",'.encode(), 1) if note else head)
            shutil.copyfileobj(trace, packed)
        os.replace(self._draft + ".gz", self._path)


class _Saved:
    def __init__(self, result: Any, path: str) -> None:
        self._result, self._path = result, path

    def __getattr__(self, name: str) -> Any:
        return getattr(self._result, name)

    def save(self, path: str) -> None:
        import gzip
        import re
        import shutil

        with gzip.open(self._path) as packed, open(path, "wb") as theirs:
            theirs.write(re.sub(rb'"chisel_note": "\w+",', b"", packed.read(4096), count=1))
            shutil.copyfileobj(packed, theirs)
