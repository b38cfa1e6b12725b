"""From `configure` to self-destruction, on a QEMU guest that boots from the real user_data."""

import functools
import os
import shutil
from pathlib import Path

import pytest

from simulator.guest import Guest
from support import wait_until
from support.operator import Operator, audit

pytestmark = [pytest.mark.slow, pytest.mark.rig, pytest.mark.timeout(1200)]

BOOT_FINISHED = "until [ -e /run/cloud-init/result.json ]; do sleep 2; done"
# As an image's first minutes may be: a package whose set-up fails, and an upgrade that holds dpkg's lock.
TROUBLE = """\
#!/bin/sh
mkdir -p /tmp/broken/DEBIAN && cd /tmp/broken
printf 'Package: broken\\nVersion: 1\\nArchitecture: all\\nMaintainer: none\\nDescription: none\\n' >DEBIAN/control
printf '#!/bin/sh\\nexit 1\\n' >DEBIAN/postinst && chmod +x DEBIAN/postinst
dpkg-deb --build . ../broken.deb && dpkg --install ../broken.deb
systemd-run python3 /usr/local/hold_lock.py
exit 1
"""
HOLD_LOCK = """\
import fcntl, glob, time
fcntl.lockf(lock := open("/var/lib/dpkg/lock-frontend", "w"), fcntl.LOCK_EX)
logs = "/root/.cache/chisel/jobs/*/journal"
while not any(b"let go of apt" in open(path, "rb").read() for path in glob.glob(logs)):
    time.sleep(2)
"""
TROUBLED = {
    "write_files": [
        {"path": "/var/lib/cloud/scripts/per-instance/trouble", "permissions": "0755", "content": TROUBLE},
        {"path": "/usr/local/hold_lock.py", "content": HOLD_LOCK},
    ]
}


@pytest.fixture
def boots(cloud, renter):
    """Makes the droplets real guests, with this vendor data."""
    image = Path(os.environ.get("GUEST_IMAGE", "/nonexistent"))
    if not ((image / "disk").exists() and shutil.which("qemu-system-x86_64") and shutil.which("socat")):
        assert "GUEST_IMAGE" not in os.environ, "GUEST_IMAGE has no disk, or QEMU or socat is missing"
        pytest.skip("needs QEMU, socat, and GUEST_IMAGE set to a folder that tests/simulator/build_guest.sh made")

    def choose(vendor_data):
        cloud.start_machine = functools.partial(Guest, image=image, vendor_data=vendor_data)

    renter.env["CHISEL_RECONNECT_S"] = "60"
    renter.set(token=None, poll_seconds=2, idle_minutes=0.5)
    yield choose
    for droplet in cloud.made():
        print(droplet.machine.console[-6000:])


def await_self_destruction(renter, cloud):
    renter.shut_lid()
    wait_until(lambda: cloud.only().gone_at, seconds=400, pause_s=0.5)
    return cloud.only()


def test_a_troubled_image_with_the_main_token_and_a_reboot(boots, renter, cloud):
    boots(TROUBLED)
    renter.chisel("configure", "-t", cloud.tokens["main"])
    wait = BOOT_FINISHED + "; cloud-init status; dpkg-query -Wf '${db:Status-Status}\n' broken"
    assert renter.out(wait) == "status: error\nhalf-configured\n"
    assert cloud.tokens["main"] not in cloud.only().order["user_data"]

    assert "let go of apt" in renter.chisel("run", "--build", "ninja --version", "true").stderr

    renter.chisel("run", "systemd-run --on-active=3 --timer-property=AccuracySec=1 systemctl reboot")
    droplet = await_self_destruction(renter, cloud)
    assert (droplet.deleted_by, droplet.deleted_with) == ("main", "chisel-watchdog")
    assert droplet.machine.console.count("Linux version") == 2


def test_a_clean_image_with_a_cleanup_token(boots, renter, cloud):
    boots({})
    renter.chisel("configure", "-t", cloud.tokens["main"], "--cleanup-token", cloud.tokens["cleanup"])
    assert renter.out(f"{BOOT_FINISHED}; cloud-init status") == "status: done\n"
    renter.write({"main.py": "import socket\nprint(socket.gethostname())\n"})
    said = renter.out("-f", "main.py", "--build", "ninja --version")
    assert said == f"{cloud.only().name}\n"
    held = renter.out("grep -rhoa 'dop_v1_[0-9a-f]*' /var/lib/chisel /var/lib/cloud /run/chisel | sort -u")
    assert held == cloud.tokens["cleanup"] + "\n"
    droplet = await_self_destruction(renter, cloud)
    assert (droplet.deleted_by, droplet.deleted_with) == ("cleanup", "chisel-watchdog")


def test_through_the_broker_with_a_failed_vendor_module(boots, renter, cloud, tmp_path):
    boots({"runcmd": ["exit 1"]})
    with Operator(tmp_path, cloud, f"sqlite:///{tmp_path / 'broker.db'}") as operator:
        operator.set(poll_seconds=2)
        token = operator.run("add-user", "user@example.org").stdout.strip()
        renter.log_in(operator.serve().url, token)
        renter.set("chisel", poll_seconds=2, idle_minutes=0.5)
        assert renter.out(f"{BOOT_FINISHED}; cloud-init status || true") == "status: error\n"
        await_self_destruction(renter, cloud)
        wait_until(lambda: operator.events("lease_ended"))
        (lease,) = audit(operator.database_url, cloud)
    assert (lease.reason, lease.charged > 0) == ("idle", True)
