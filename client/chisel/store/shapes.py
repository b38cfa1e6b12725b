"""Checks the parts of run.json that a later command acts on: its `job`, and its `request`.

A missing key is damage, because its default could change what happens: without `host`, a rerun would rent a GPU.
The keys here are those of format 1. One that is added later has to be optional, which a final ? marks.
"""

import re

from chisel.model.codec import Json
from chisel_agent import protocol

_NONE = type(None)
_TEXT = re.compile(r"[^\0\ud800-\udc7f\udd00-\udfff]*")  # what a path or an argument can hold
_TEXT_OR_NONE = (str, _NONE)
_NUMBER_OR_NONE = (int, float, _NONE)

_JOB = {
    "id": re.compile(r"[A-Za-z0-9][A-Za-z0-9-]{0,99}"),
    **dict.fromkeys(("host", "remote_dir", "remote_cwd", "local_cwd"), _TEXT),
    "facts": {
        "root": str,
        "is_root": bool,
        "in_container": bool,
        "gpus": [{"name?": _TEXT_OR_NONE, "vendor?": _TEXT_OR_NONE}],
        "gpu_problem": _TEXT_OR_NONE,
        "tools": {"*": {"path": str, "version": _TEXT_OR_NONE}},
    },
    "profilers": {"*": _TEXT},
    "roots": {"*": _TEXT},
    "variables": [str],
    "left_out": [str],
    "left_out_count": int,
}
_REQUEST = {
    "cwd": _TEXT,
    **{name: [_TEXT] for name in ("files", "packages", "env", "pull")},
    "command": (str, list, _NONE),
    "profilers": {"*": _TEXT},
    **dict.fromkeys(("profile", "sudo", "cold", "detach", "down"), bool),
    **dict.fromkeys(("host", "gpu_type", "output_dir", "python", "cflags", "build"), _TEXT_OR_NONE),
    **dict.fromkeys(("timeout_s", "max_cost_usd"), _NUMBER_OR_NONE),
    "gpus": (int, _NONE),
    "focus": {
        **dict.fromkeys(("kernel", "range"), _TEXT_OR_NONE),
        **dict.fromkeys(("delay_s", "duration_s", "budget_s"), _NUMBER_OR_NONE),
        "top": (int, _NONE),
    },
    "contest": (dict, _NONE),
    "directory?": _TEXT,
    "batch?": _TEXT_OR_NONE,
}
_CONTEST = {
    **dict.fromkeys(("candidate", "device"), _TEXT),
    **dict.fromkeys(("reference", "baseline", "variant_of"), _TEXT_OR_NONE),
    "timed": bool,
    **dict.fromkeys(("grid", "explain"), (bool, int, _NONE)),  # the Python API stores these as they were given
    **{name: [_TEXT] for name in ("shapes", "dtypes", "skip")},
    **dict.fromkeys(("atol", "rtol", "fail_if_slower_pct"), _NUMBER_OR_NONE),
    "constants": {"*": _TEXT},
    "trials": int,
    "seed": (int, _NONE),
}


def check_job(job: Json) -> None:
    """Raises ValueError, which names the wrong key."""
    _check("job", job, _JOB)


def check_request(request: Json) -> None:
    """Raises ValueError, which names the wrong key."""
    _check("request", request, _REQUEST)
    if request["contest"] is not None:
        _check("request['contest']", request["contest"], _CONTEST)


def _check(name: str, value: Json, shape: object) -> None:
    if not isinstance(value, dict):
        raise ValueError(f"{name} is not an object")
    try:
        protocol.check({**value, "type": name}, {name: shape})
    except protocol.ProtocolError as error:
        raise ValueError(str(error)) from None
