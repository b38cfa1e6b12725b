"""Rents one real GPU droplet from DigitalOcean for about ten minutes, which costs money.

    CHISEL_DO_TOKEN=... python -m pytest tests/live --live-gpu l40s -s

It runs only with that option. CHISEL_DO_CLEANUP_TOKEN and DIGITALOCEAN_API_URL are used if they are set.
"""

import os
import time

import pytest

from support import EXAMPLES, processes
from support.laptop import Laptop

# Read now, since every test starts with these removed or pointed at loopback.
OWN = {
    name: os.environ.get(name, "") for name in ("CHISEL_DO_TOKEN", "CHISEL_DO_CLEANUP_TOKEN", "DIGITALOCEAN_API_URL")
}


@pytest.mark.timeout(3600)
def test_a_real_droplet_profiles_and_deletes_itself(request, tmp_path):
    gpu_type = request.config.getoption("--live-gpu")
    if not (gpu_type and OWN["CHISEL_DO_TOKEN"]):
        pytest.skip("spends money: needs --live-gpu TYPE and CHISEL_DO_TOKEN")
    laptop = Laptop(tmp_path)
    laptop.name = None
    laptop.env.update(OWN, CHISEL_STATE_DIR=str(tmp_path / "state"), CHISEL_SSH_PERSIST="60")
    (tmp_path / "config.toml").write_text("[digitalocean]\nidle_minutes = 2\nlifetime_hours = 0.75\n")
    source = EXAMPLES / ("simple-mm.hip" if "mi" in gpu_type.lower() else "matmul.cu")
    profile_and_await_the_end(laptop, gpu_type, source, lambda: time.sleep(15))


@pytest.mark.smoke
def test_the_same_steps_against_the_simulator(renter, cloud):
    renter.write({"kernel.cu": "int main() {}"})
    profile_and_await_the_end(renter, "l40s", "kernel.cu", lambda: cloud.only().await_idle_end())
    assert cloud.only().deleted_with == "chisel-watchdog"


def profile_and_await_the_end(laptop, gpu_type, source, let_time_pass):
    def mine():
        return [droplet for droplet in laptop.json("status")["droplets"] if droplet["mine"]]

    try:
        arguments = ("profile", "--gpu-type", gpu_type, "-f", source)
        assert laptop.start(*arguments, stdout=None, stderr=None).wait() == 0
        assert laptop.json(*arguments)["kernels"][0]["total_ns"] > 0
        assert [droplet["layers"]["watchdog"] for droplet in mine()] == ["armed"]

        # With no scheduler and no record to start another, only the watchdog can end the droplet.
        processes.kill(processes.carrying("CHISEL_STATE_DIR", laptop.folder / "state"))
        for record in (laptop.folder / "state").glob("*/*.json"):
            record.unlink()
        for _ in range(40):
            let_time_pass()
            if not mine():
                return
        pytest.fail("the watchdog did not delete the droplet")
    finally:
        print(laptop.chisel("down").text)
