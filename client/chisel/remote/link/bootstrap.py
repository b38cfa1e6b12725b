"""Gets the agent onto a target and running, with nothing installed there but a Python."""

import base64
import functools
import hashlib
import json
import os
import sys
import zlib
from importlib.util import find_spec

NO_PYTHON = 97  # also first_stage.py's exit code under a Python that is too old

_PYTHONS = (
    "/usr/bin/python3 python3 python /usr/bin/python3.[0-9] /usr/bin/python3.[0-9][0-9] /usr/local/bin/python3 "
    "/opt/*/bin/python3 /opt/*/.venv/bin/python3 $HOME/*/bin/python3"
)
_LOADER = "import sys,zlib,binascii;exec(zlib.decompress(binascii.a2b_base64(sys.argv[1])))"
_NAME = "chisel-agent"  # shows in `ps`, and tells a droplet's watchdog that this login is nobody's shell
_SOURCE_SUFFIXES = (".py", ".h", ".cpp", ".cu")
_FLAGS = ("-I", "-S", "-X", "utf8", "-c")


@functools.cache
def _sources() -> dict[str, bytes]:
    """This runs on every start, before the connection, so it avoids pathlib and decoding."""
    sources = {}
    for package in ("chisel_agent", "chisel_probes"):
        spec = find_spec(package)
        assert spec is not None
        assert spec.origin is not None
        top = os.path.dirname(spec.origin)
        for folder, below, names in os.walk(top):
            below[:] = set(below) - {"__pycache__"}
            for name in names:
                if name.endswith(_SOURCE_SUFFIXES):
                    with open(f"{folder}/{name}", "rb", buffering=0) as file:
                        content = file.read().replace(b"\r\n", b"\n")  # as git on Windows may check it out
                    sources[f"{package}{folder[len(top) :]}/{name}".replace(os.sep, "/")] = content
    return dict(sorted(sources.items()))


@functools.cache
def agent_hash() -> str:
    parts = (part for name, content in _sources().items() for part in (name.encode(), content))
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


def _first_stage() -> str:
    return base64.b64encode(zlib.compress(_sources()["chisel_agent/first_stage.py"])).decode()


class Hello:
    """How one agent is started: a command, and then on its standard input the agent's source, if it may lack that."""

    def __init__(self, root: str, workspace: str | None = None, *, with_agent: bool = False) -> None:
        self.workspace = workspace
        self.payload = zlib.compress(json.dumps(_sources(), default=bytes.decode).encode()) if with_agent else b""
        fields = {"root": root, "hash": agent_hash(), "size": len(self.payload), "workspace": workspace}
        fields |= {"files": len(_sources()), "suffixes": " ".join(_SOURCE_SUFFIXES)}
        self._words = [_first_stage(), base64.b64encode(json.dumps(fields).encode()).decode()]

    def local_command(self) -> list[str]:
        return [sys.executable, *_FLAGS, _LOADER, *self._words]

    def remote_command(self) -> str:
        """One line that any login shell passes on to sh: no newline, no ! and no inner single quote."""
        start = f'"$p" {" ".join(_FLAGS)} "{_LOADER}" {" ".join(self._words)} {_NAME}'
        attempt = (
            f'command -v "$p" >/dev/null || continue; {start}; s=$?; case $s in 2|{NO_PYTHON}|127) ;; *) exit $s; esac'
        )
        return f"sh -c 'for p in {_PYTHONS}; do {attempt}; done; exit {NO_PYTHON}'"
