"""The long form of tests/pipeline/test_fault_injection.py.

    python benchmarks/faults.py [mishaps] [crowd] [fuzz] [--seeds N]

mishaps  each fault at each stage of a run, with 4 MiB each way and with enough for several channels
crowd    twenty clients at once, on an sshd with OpenSSH's own limit on logins
fuzz     1,000 garbled conversations a seed, for each end

It prints how the runs ended, and exits with 1 if any broke a promise. Needs Linux, sshd, ssh and chisel's dev extra.
The disks that it fills are small ones of its own, for which it needs user namespaces.
"""

import argparse
import itertools
import os
import sys
import tempfile
import traceback
from collections import Counter
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from chisel_agent.protocol import WIDE_BYTES
from support import mishaps
from support.garbling import Conversation
from support.laptop import system_bin

BROKEN = "BROKE A PROMISE"


def in_new_folder(action, *arguments):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        return action(Path(name), *arguments)


def mishap_trials(folder, env, seeds):
    faults = [fault for fault in mishaps.FAULTS if "fill" not in fault or mishaps.can_mount()]
    for fault, stage, seed in itertools.product(faults, mishaps.STAGES, range(seeds)):
        size = 2 * WIDE_BYTES if seed % 2 else 4 << 20
        yield fault, partial(in_new_folder, mishaps.play, env, fault, stage, seed, size)


def crowd_trials(folder, env, seeds):
    for _ in range(seeds):
        yield "twenty clients", partial(in_new_folder, mishaps.crowd, env, 20, "MaxStartups=10:30:100")


def fuzz_trials(folder, env, seeds):
    conversation = Conversation(folder / "fuzz", env)
    for seed in range(1000 * seeds):
        yield "garbled answers", partial(conversation.garble_for_the_client, seed)
        yield "garbled requests", partial(conversation.garble_for_the_agent, seed)


def main():
    parts = {"mishaps": mishap_trials, "crowd": crowd_trials, "fuzz": fuzz_trials}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--seeds", type=int, default=2)
    options, endings = parser.parse_args(), Counter()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        os.environ.update(CHISEL_STATE_DIR=f"{name}/state", CHISEL_SSH_PERSIST="5")
        env = {"PATH": str(system_bin(name)), "CHISEL_SEARCH": "path"}
        for part in options.parts:
            for label, trial in parts[part](Path(name), env, options.seeds):
                try:
                    endings[label, trial()] += 1
                except Exception:
                    print(label, [word for word in trial.args if isinstance(word, str | int)], traceback.format_exc())
                    endings[label, BROKEN] += 1
    for (label, ending), count in sorted(endings.items()):
        print(f"{count:6} {label}: {ending}")
    sys.exit(any(ending == BROKEN for _, ending in endings))


if __name__ == "__main__":
    main()
