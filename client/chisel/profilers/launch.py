"""One program on one machine, as each profiler needs it."""

import glob
import posixpath
import re
from dataclasses import dataclass, field

from chisel.model.host import Machine
from chisel.model.request import Focus
from chisel_agent.protocol import Step

# Counter passes can hang (collectives, too many counters), so they never run without a limit.
COUNTER_LIMIT_S = 1800.0

# A profiler that was started ahead of its turn holds the program here. An empty pipe means that the job is gone.
WAIT_FOR_TURN = '[ -z "$CHISEL_GATE" ] || read -r CHISEL_GATE <"$CHISEL_GATE" || exit; unset CHISEL_GATE; '
# Runs inside the profiler. It keeps the program's output and exit code apart from the profiler's.
_SHIM = WAIT_FOR_TURN + (
    'job=$1 name=$2 home=$3 site=$4; shift 4; [ -z "$home" ] || export HOME="$home"; '
    '[ -z "$site" ] || export PYTHONPATH="$site${PYTHONPATH:+:$PYTHONPATH}"; '
    '"$@" >"$job/stdout.pipe" 2>"$job/stderr.pipe"; code=$?; echo $code >"$job/$name.status"; exit $code'
)


def without_wrappers(argv: list[str]) -> list[str]:
    """Returns a step's command as a user would type it."""
    if _SHIM in argv:
        argv = argv[: argv.index(_SHIM) - 2] + argv[argv.index(_SHIM) + 6 :]
    if "-oL" in argv and posixpath.basename(argv[(place := argv.index("-oL")) - 1]) == "stdbuf":
        argv = argv[: place - 1] + argv[place + 1 :]
    return argv


@dataclass(frozen=True)
class Launch:
    machine: Machine
    job_id: str
    argv: list[str]
    timeout_s: float | None
    sudo: bool = False
    given: frozenset[str] = frozenset()  # names of the variables that the user set
    focus: Focus = field(default_factory=Focus)
    warnings: list[str] = field(default_factory=list)
    node: int = 0  # of a job on several; each has a folder of its own

    @property
    def job(self) -> str:
        return self.machine.folder("jobs", self.job_id, *([f"part{self.node}"] if self.node else []))

    @property
    def artifacts(self) -> str:
        return f"{self.job}/artifacts"

    def unless_given(self, variables: dict[str, str]) -> dict[str, str]:
        return {name: value for name, value in variables.items() if name not in self.given}

    def line_buffered(self, argv: list[str]) -> list[str]:
        """C's stdio holds output back unless it goes to a terminal."""
        stdbuf = self.machine.path_of("stdbuf")
        return [stdbuf, "-oL", *argv] if stdbuf else argv

    def report_stem(self, wanted: str | None, default: str) -> str:
        """Returns a report's path. Only the name of a user's -o is used, so that the file is downloaded."""
        name = re.sub(r"\.(nsys-rep|ncu-repz?|qdrep)$", "", posixpath.basename(wanted or "")).lstrip(".")
        return f"{self.artifacts.replace('%', '%%')}/{name or default}"

    def plain_step(self) -> Step:
        argv = self.line_buffered(self.argv)
        return {"name": "program", "kind": "program", "argv": argv, "timeout_s": self.timeout_s}

    def step_under(self, tool: str, profiler: list[str], python_site: str = "") -> Step:
        home = "" if "HOME" in self.given else self.machine.facts["home"]
        shim = ["/bin/sh", "-c", _SHIM, "chisel", self.job, tool, home, python_site]
        return {
            "name": tool,
            "kind": "program",
            "label": f"Running under {tool}",
            "argv": [*profiler, *shim, *self.line_buffered(self.argv)],
            "env": self.own_home(),
            "stream": "profiler",
            "status_file": f"{self.job}/{tool}.status",
            "timeout_s": self.timeout_s,
        }

    def export_step(self, tool: str, pattern: str, script: str) -> Step:
        """Export on the target, so that the laptop needs no Nsight. The script sees $tool and $report."""
        loop = f'tool=$1; for report in "$2"/{pattern}; do {script} || exit; done'
        return {
            "name": tool,
            "kind": "export",
            "argv": ["/bin/sh", "-c", loop, "chisel", self.machine.require(tool), self.artifacts],
            "env": {**self.own_home(), "LC_ALL": "C"},
            "stream": "profiler",
            "needs_file": f"{glob.escape(self.artifacts)}/{pattern}",
            "timeout_s": COUNTER_LIMIT_S,
        }

    def own_home(self) -> dict[str, str]:
        """Nsight writes settings into the home folder, which on a user's host is not ours to change."""
        return self.unless_given({"HOME": self.machine.folder("home")})
