"""--nodes, on a real Slurm cluster with three slurmd on loopback."""

import signal
import sys

import pytest

from support import FIXTURES, slurm, wait_until
from support.laptop import NVIDIA_TOOLS, finish, read_until

pytestmark = pytest.mark.slow

ALL_REDUCE = """
import os, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor([dist.get_rank() + 1])
dist.all_reduce(total)
os.write(1, f"rank {dist.get_rank()} on {os.environ['SLURMD_NODENAME']}: {total.item()}\\n".encode())
dist.destroy_process_group()
"""


@pytest.fixture(scope="module")
def controller():
    if reason := slurm.why_not():
        pytest.skip(reason)
    started = slurm.Slurm(3)
    yield started
    started.stop()


@pytest.fixture
def cluster(local, controller):
    for name in ("srun", "squeue"):
        (local.bin / name).symlink_to(slurm.PROGRAMS[name])
    local.env |= controller.env
    local.host["slurm"] = {"partition": "gpu", "time": 5}
    yield local
    assert wait_until(lambda: not controller.jobs())


def test_a_script_runs_under_torchrun_and_comes_home_as_one_profile(cluster, needs_torch):
    cluster.install(*NVIDIA_TOOLS, recording=FIXTURES / "nvidia/torch_train.sqlite")
    cluster.write({"train.py": ALL_REDUCE})
    flags = "--nodes=2", "--gpus=2", f"--python={sys.executable}", "--env=GLOO_SOCKET_IFNAME=lo"
    run = cluster.json("profile", "-f", "train.py", *flags)
    printed = (cluster.project / run["directory"] / "stdout.log").read_text().splitlines()
    assert sorted(printed) == [f"rank {rank} on node{rank // 2}: 10" for rank in range(4)]
    assert [(rank["rank"], rank["host"], rank["device"]) for rank in run["ranks"]] == [(0, "node0", 0), (1, "node1", 0)]
    assert sum(kernel["launches"] for kernel in run["kernels"]) == 2 * 80
    assert len({one["job"] for one in run["allocations"]}) == 1 and not cluster.calls("ncu")


def test_one_node_builds_and_all_run_init_and_long_lines_stay_whole(cluster):
    cluster.write({"chisel.yaml": "init: export SEEN=$SLURMD_NODENAME\n"})
    line = 'cat built; echo "$NODE_RANK/$NNODES $SEEN $PET_MASTER_PORT"; seq -s x 20000 >&2'
    result = cluster.chisel("run", "--nodes=3", "--build=sleep 1; echo once >> built", "-e", "MASTER_PORT=123", line)
    assert sorted(result.stdout.splitlines()) == [*(f"{n}/3 node{n} 123" for n in range(3)), *["once"] * 3]
    assert result.stderr.count("x") >= 3 * 19_999 and "chisel-node" not in result.text


def test_a_node_that_fails_ends_the_others(cluster):
    run = cluster.json("run", "--nodes=2", '[ "$NODE_RANK" = 0 ] && sleep 1000; exit 7', expect=1)
    assert (run["status"], run["exit_code"]) == ("program_failed", 7)


def test_a_failed_build_starts_the_program_nowhere(cluster):
    result = cluster.chisel("run", "--nodes=2", "--build=false", "echo started", expect=1)
    assert "started" not in result.stdout and "build" in result.stderr


def test_ctrl_c_ends_every_node(cluster):
    process = cluster.start("run", "--nodes=2", '[ "$NODE_RANK" = 0 ] || echo up; sleep 1000')
    read_until(process.stdout, "up")
    process.send_signal(signal.SIGINT)
    assert "cancelled" in finish(process, 130).stderr


def test_what_cannot_span_nodes_is_refused(cluster):
    assert "--standalone" in cluster.chisel("run", "--nodes=2", "torchrun --standalone a.py", expect=2).stderr
    process = cluster.start("run", "--nodes=4", "true")
    read_until(process.stderr, "may never start")
    process.send_signal(signal.SIGINT)
    finish(process, 130)
    del cluster.host["slurm"]
    assert "needs a Slurm cluster" in cluster.chisel("run", "--nodes=2", "true", expect=2).stderr
