"""The fault campaign: no hang, no droplet left billing and no result lost, whatever happens to a command.

    python -m pytest tests/cloud/test_campaign.py --schedules 500 -n 5

A schedule follows from its seed. A round of them kills a command at each step from create to delete, with other faults
on top, and then plays the accidents of support/accidents.py. All three layers are on, though a schedule may knock out
the first two. Times are scaled down, and for a droplet that lasts to its deadline the API's clock jumps there.
"""

import contextlib
import random
import re
import signal
import subprocess
import threading
import time
from dataclasses import dataclass

import pytest

from chisel_agent import protocol
from simulator import LOST_REPLY
from support import accidents, wait_for, wait_until
from support.customer import Customer

GRACE_S, IDLE_S = 60, 2
_CREATE, _DELETE = "POST /v2/droplets$", "DELETE /v2/droplets/5"

# Where the command is killed: at a request, before or after it took effect, or as it prints a line.
STEPS = {
    "before the key": ("POST /v2/account/keys", False),
    "after the key": ("POST /v2/account/keys", True),
    "before the create": (_CREATE, False),
    "after the create": (_CREATE, True),
    "first poll": (r"GET /v2/droplets/5", True),
    "placing": "DigitalOcean is creating",
    "booting": "waiting for SSH|keeps logins out",
    "arming": "watchdog",
    "ready": "is ready",
    "probing": "Looking at",
    "running": "^began",
    "collecting": "^ended",
    "closing": "Destroying",
    "before the delete": (_DELETE, False),
    "after the delete": (_DELETE, True),
    "before the extension": ("POST /v2/tags/", False),
    "after the extension": ("POST /v2/tags/", True),
}

API_FAULTS = {
    "create's reply lost": lambda cloud, rng: cloud.fail(_CREATE, rng.choice([LOST_REPLY, 500]), takes_effect=True),
    "create fails": lambda cloud, rng: cloud.fail(_CREATE, rng.choice([LOST_REPLY, 503, 429])),
    "early 404s": lambda cloud, rng: setattr(cloud.faults, "early_404_s", rng.uniform(0.5, 3)),
    "failed placement": lambda cloud, rng: setattr(cloud.faults, "failed_placements", rng.randint(1, 2)),
    "locked deletes": lambda cloud, rng: setattr(cloud.faults, "locked_deletes", rng.randint(1, 6)),
    "slow deletes": lambda cloud, rng: setattr(cloud.faults, "delete_delay_s", rng.uniform(0.5, 2)),
    "deletes fail": lambda cloud, rng: cloud.fail(_DELETE, rng.choice([LOST_REPLY, 500]), times=rng.randint(1, 7)),
    "delete's reply lost": lambda cloud, rng: cloud.fail(_DELETE, LOST_REPLY, takes_effect=True),
    "tag listing omits GPUs": lambda cloud, rng: setattr(cloud.faults, "tag_listing_omits_gpus", True),
    "429 mid-listing": lambda cloud, rng: cloud.fail(
        "droplets.*page=2", 429, times=rng.randint(1, 6), skip=rng.randint(0, 6)
    ),
    "outage": lambda cloud, rng: cloud.fail("GET /v2/droplets", 500, times=rng.randint(3, 12), skip=rng.randint(4, 20)),
    "slow key": lambda cloud, rng: setattr(cloud.faults, "key_delay_s", 1),
    "empty regions": lambda cloud, rng: setattr(cloud.faults, "empty_regions", True),
    "no stock at first": lambda cloud, rng: cloud.stock.update({"gpu-h100x1-80gb": ("ams3", "atl1", "fra1")}),
    "login gate": lambda cloud, rng: setattr(cloud.faults, "login_gate_s", rng.uniform(1, 2)),
    "wrong clock": lambda cloud, rng: setattr(cloud.faults, "clock_ahead_s", rng.choice([-9, 9]) * 3600),
}


@dataclass
class Schedule:
    step: str
    signal: signal.Signals
    token: str
    api_faults: list
    droplet_fault: str | None
    lid_shuts: bool
    rival: bool  # a second command starts at the same moment, and its job runs until the deadline
    retries: bool  # the user types the command again

    @classmethod
    def draw(cls, seed, rng):
        return cls(
            step=ROUND[seed % len(ROUND)][1],
            signal=rng.choice([signal.SIGKILL] * 4 + [signal.SIGINT, signal.SIGTERM]),
            token=rng.choice(["cleanup", "main"]),
            api_faults=rng.sample(sorted(API_FAULTS), rng.randint(1, 4)),
            droplet_fault=rng.choice([None] * 5 + ["reboot", "powered off", "hung", "token revoked"]),
            lid_shuts=rng.random() < 0.5,
            rival=rng.random() < 0.3,
            retries=rng.random() < 0.4,
        )


ROUND = [*(("kill", step) for step in STEPS), *accidents.ROUND]


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        count = metafunc.config.getoption("--schedules") or len(ROUND)
        wants_kills = metafunc.function is test_a_killed_command
        seeds = [seed for seed in range(count) if (ROUND[seed % len(ROUND)][0] == "kill") == wants_kills]
        metafunc.parametrize("seed", seeds, ids=[f"{seed}-{'-'.join(ROUND[seed % len(ROUND)])}" for seed in seeds])


class Play:
    def __init__(self, schedule, customer, cloud, folder):
        self.schedule, self.customer, self.cloud, self.folder = schedule, customer, cloud, folder
        self.output, self.victim, self.killed = [], None, False

    def start(self, *arguments, watched=None):
        process = self.customer.start(*arguments, stderr=subprocess.STDOUT)

        def read():
            for line in process.stdout:
                self.output.append(line)
                if watched and re.search(watched, line):
                    self.kill()

        threading.Thread(target=read, daemon=True).start()
        return process

    def kill(self):
        if not self.killed and wait_until(lambda: self.victim).poll() is None:
            self.killed = True
            self.victim.send_signal(self.schedule.signal)

    def run_the_victim(self):
        step, trigger = self.schedule.step, STEPS[self.schedule.step]
        command = ["run", "env; echo began; sleep 1; echo ended"]
        if "extension" in step:
            self.start("up", "--idle-minutes", "0.2").wait()
            command = ["up", "--hours", "2", "--idle-minutes", str(IDLE_S / 60)]
        elif step == "closing" or "delete" in step:
            command.insert(1, "--down")
        if step == "booting":
            self.cloud.faults.login_gate_s = self.cloud.faults.login_gate_s or 1
        if isinstance(trigger, tuple):
            self.cloud.fail(trigger[0], LOST_REPLY, takes_effect=trigger[1], then=self.kill, token="main")
            self.cloud.faults.rules.insert(0, self.cloud.faults.rules.pop())
        self.victim = self.start(*command, watched=trigger if isinstance(trigger, str) else None)
        return command

    def play(self):
        schedule, customer = self.schedule, self.customer
        command = self.run_the_victim()
        rival = schedule.rival and self.start(
            "run", "-e", "CUDA_VISIBLE_DEVICES=", f"touch {self.folder}/rival; {wait_for('never')}"
        )
        self.victim.wait()
        if rival:
            wait_until(lambda: rival.poll() is not None or (self.folder / "rival").exists())
        if schedule.retries:
            self.start(*command).wait()
        if schedule.lid_shuts:
            customer.shut_lid()
        for droplet in self.cloud.made():
            if droplet.machine and droplet.machine.server and not droplet.delete_accepted_at:
                self.harm(droplet)

    def harm(self, droplet):
        fault = self.schedule.droplet_fault
        if fault == "reboot":
            droplet.machine.reboot()
        elif fault == "powered off":
            droplet.power_off()
        elif fault == "hung":
            droplet.machine.power_off()  # the API still calls it active
        elif fault == "token revoked":
            self.cloud.revoked.add("cleanup")

    def billing(self):
        return [droplet for droplet in self.cloud.made() if droplet.gone_at is None]

    def reap(self, reaper):
        """The third layer. A run that fails says so, and its timer starts it again."""
        for _ in range(5):
            process = reaper.start("cleanup")
            self.output += process.communicate()
            if process.returncode == 0:
                return
        raise AssertionError("cleanup failed five times")


@pytest.mark.slow
def test_a_killed_command(seed, renter, cloud, tmp_path, record_property):
    rng = random.Random(seed)
    schedule = Schedule.draw(seed, rng)
    print(schedule)
    renter.set(idle_minutes=IDLE_S / 60, collect_minutes=IDLE_S / 60, lifetime_hours=1, boot_minutes=0.3)
    renter.set(cleanup_token=cloud.tokens["cleanup"] if schedule.token == "cleanup" else None)
    cloud.faults.page_size = 3
    for name in schedule.api_faults:
        API_FAULTS[name](cloud, rng)
    half_tagged = cloud.plant("chisel-h100-0123456789ab", ["chisel", "chisel-kind:direct"])
    foreign = [half_tagged, cloud.plant("training"), cloud.plant_chisel("broker", -9999, kind="broker")]
    foreign.append(cloud.plant_chisel("another-laptop", 99 * 3600))
    play = Play(schedule, renter, cloud, tmp_path)
    with Customer(tmp_path / "reaper", cloud, token="cleanup2") as reaper:
        reaper.set(grace_minutes=GRACE_S / 60)
        play.play()
        play.reap(reaper)
        with contextlib.suppress(AssertionError):
            wait_until(lambda: not play.billing(), seconds=4 * IDLE_S + 4)
        lasted = play.billing()
        if lasted:
            cloud.faults.clock_ahead_s += max(droplet.deadline for droplet in lasted) + GRACE_S + 3 - cloud.now()
            time.sleep(cloud.faults.early_404_s)
            play.reap(reaper)
        assert play.billing() == [], "it outlived its deadline and grace"
    renter.shut_lid()

    made = cloud.made()
    assert cloud.made_twice == []
    assert len({droplet.name for droplet in made}) == len(made)
    assert cloud.live() == foreign
    assert not [d.name for d in made if d.was_busy_when_deleted and d.delete_accepted_at < d.deadline]
    assert_no_token_leaked(play, cloud, tmp_path)
    assert "Traceback" not in "".join(play.output) + "".join(path.read_text() for path in renter.state.glob("*.log"))

    record_property("campaign", "kill: killed" if play.killed else "kill: ended before its step")
    for droplet in made:
        record_property("campaign", f"kill: droplet {ending_of(droplet, lasted)}")


@pytest.mark.slow
def test_an_accident(seed, renter, cloud, record_property):
    kind, detail = ROUND[seed % len(ROUND)]
    record_property("campaign", f"{kind}: {accidents.play(kind, detail, renter, cloud, random.Random(seed))}")


def test_the_link_is_cut_at_every_message_of_the_protocol():
    cut = {" ".join(point.split()[:2]) for kind, point in ROUND if kind == "cut"}
    cut |= {"sending boot_logs", "receiving boot_logs"}  # only a failed boot has these; test_first_rental.py cuts them
    cut |= {"receiving preview"}  # only a profile has it; pipeline/test_head_start.py cuts it
    assert cut == {f"sending {name}" for name in protocol.REQUESTS} | {f"receiving {name}" for name in protocol.ANSWERS}


def assert_no_token_leaked(play, cloud, folder):
    """A token may be in the config, and on a droplet in its own file. The cleanup token is also in user_data."""
    files = [path for path in folder.rglob("*") if path.is_file() and path.name not in ("config.toml", "token")]
    everything = (
        b"".join(path.read_bytes() for path in files if not path.name.startswith(".token"))
        + "".join(play.output).encode()
    )
    assert not [name for name, token in cloud.tokens.items() if token.encode() in everything]
    assert not [droplet for droplet in cloud.made() if cloud.tokens["main"] in droplet.order["user_data"]]


def ending_of(droplet, lasted):
    if droplet.fails:
        return "never placed"
    layer = {"chisel-watchdog": "its watchdog"}.get(
        droplet.deleted_with, "cleanup" if droplet.deleted_by == "cleanup2" else "the laptop"
    )
    return f"deleted by {layer}, {'at its deadline' if droplet in lasted else 'early'}"
