"""The harness's program. It judges the spec on standard input, or replays the one in its argument for a profiler."""

from __future__ import annotations

import json
import os
import sys
from typing import Any


def main() -> int:
    # In place of this folder, whose modules would hide the user's own of the same names.
    sys.path[0] = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    if sys.argv[1:]:
        from chisel_probes.bench import replay

        replay.run(json.loads(sys.argv.pop()))
        return 0
    spec = json.load(sys.stdin)
    if "problems" not in spec:
        return _judge(spec)
    from chisel_probes.bench import suite

    suite.run(spec, _judge)
    return 0


def _judge(spec: dict[str, Any]) -> int:
    from chisel_probes.bench.results import HarnessError, Results

    results = Results(spec)
    with results.saved():
        if spec["form"] == "script":
            from chisel_probes.bench import scripts

            scripts.compare(spec, results)
        else:
            try:
                from chisel_probes.bench import judge
            except ImportError as error:
                hint = "Add --with torch, or name a Python that has it with --python."
                raise HarnessError(
                    "target_failed", "no_pytorch", f"{sys.executable} cannot import PyTorch: {error}.", hint
                ) from error
            judge.run(spec, results)
    return 0 if results.data["verdict"] == "correct" else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
