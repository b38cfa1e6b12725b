"""The whole way of a rented run, with the simulator's droplet on this machine's sshd and GPU."""

import os
import shutil

import pytest

from simulator import Cloud
from simulator.machine import has_real_sshd
from support import EXAMPLES, wait_until
from support.customer import Customer

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("watchdog_token", ["main", "cleanup"])
@pytest.mark.alone
def test_configure_profile_and_self_destruction(tmp_path, watchdog_token):
    if not (has_real_sshd() and all(map(shutil.which, ("nvidia-smi", "nvcc", "nsys", "ncu")))):
        pytest.skip("needs an NVIDIA GPU with its tools, and root's sshd")
    login = {"PATH": f"{os.path.dirname(shutil.which('nsys'))}:/usr/bin:/bin"}
    with Cloud(tmp_path / "cloud", login) as cloud, Customer(tmp_path / "laptop", cloud, token=None) as customer:
        cloud.image_tools, cloud.faults.login_gate_s = (), 2
        customer.set(idle_minutes=0.2, poll_seconds=0.5)
        cleanup = ["--cleanup-token", cloud.tokens["cleanup"]] * (watchdog_token == "cleanup")
        print(customer.chisel("configure", "-t", cloud.tokens["main"], *cleanup).text)

        first = customer.chisel("profile", "-f", EXAMPLES / "matmul.cu")
        print(first.stderr, first.stdout, customer.chisel("status").text, sep="\n")
        assert "matmul_naive" in first.stdout
        second = ["-f", EXAMPLES / "matmul.cu", "--ncu"] if cleanup else ["-f", EXAMPLES / "triton_softmax.py"]
        run = customer.json("profile", *second)
        assert run["kernels"][0]["total_ns"] > 0 and run["droplet"]["id"] == cloud.only().id
        # The report holds the job's whole environment.
        artifacts = b"".join(path.read_bytes() for path in customer.project.rglob("*") if path.is_file())
        assert not [name for name, token in cloud.tokens.items() if token.encode() in artifacts]

        customer.shut_lid()
        droplet, shut_at = cloud.only(), cloud.now()
        wait_until(lambda: droplet.gone_at)
        print(f"{run['gpu']['name']}: deleted {droplet.delete_accepted_at - shut_at:.1f} s after the lid shut")
        assert (droplet.deleted_with, droplet.deleted_by) == ("chisel-watchdog", watchdog_token)
