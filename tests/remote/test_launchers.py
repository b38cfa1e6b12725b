"""Jobs behind a launcher: real Slurm, a script in a container's place, and a machine with several GPUs."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest

from support import FIXTURES, is_running, slurm, wait_for, wait_until
from support.laptop import NVIDIA_TOOLS, executable, finish

pytestmark = pytest.mark.slow

SHOW_GPUS = 'echo "$CUDA_VISIBLE_DEVICES"'
KERNEL = """
import os, time
PAUSE = 0.02
def reference(inputs):
    return inputs[0] * 2
def run(inputs):
    open(os.environ["SEEN"] + "/" + os.environ["SLURM_JOB_ID"], "w").close()
    time.sleep(PAUSE)
    if PAUSE > 0.02:  # a variant goes on only once the other runs too
        open(f"{os.environ['SEEN']}/{PAUSE}", "w").close()
        while not {"0.05", "0.06"} <= set(os.listdir(os.environ["SEEN"])):
            time.sleep(0.05)
    return inputs[0] * 2
"""
QUICK = ["--device=cpu", "--trials=3", "--skip=unaligned", "--skip=extreme", "--skip=nan_inf"]


@pytest.fixture(scope="module")
def controller():
    if reason := slurm.why_not():
        pytest.skip(reason)
    started = slurm.Slurm()
    yield started
    started.stop()


@pytest.fixture
def cluster(local, controller):
    for name in ("srun", "squeue"):
        (local.bin / name).symlink_to(slurm.PROGRAMS[name])
    local.env |= controller.env
    local.host["slurm"] = {"partition": "gpu", "time": 5}
    yield local
    assert wait_until(lambda: not controller.jobs())  # no allocation outlives its run


def only_on_the_node(laptop, *tools, **settings):
    """The login node has no GPU and no tools."""
    laptop.install(*tools, folder=laptop.folder / "node-bin", **settings)
    executable(laptop.bin / "enter", f'echo "a banner"; export PATH={laptop.folder}/node-bin:$PATH; exec "$@"')
    laptop.host["launcher"] = ["enter"]


def read_until(process, words):
    return next(line for line in process.stderr if words in line)


def test_a_profile_is_planned_for_the_node_and_comes_home(cluster):
    only_on_the_node(cluster, *NVIDIA_TOOLS, recording=FIXTURES / "nvidia/matmul.sqlite")
    cluster.write({"k.cu": '#include <cstdio>\n#include <cstdlib>\nint main() { puts(getenv("WORD")); }'})
    first = cluster.chisel("profile", "--json", "--nsys", "-f", "k.cu", "-e", "WORD=s3cret é")
    assert "Starting a short job" in first.stderr and "arch=compute_90a,code=sm_90a" in cluster.calls("nvcc")[0]
    run = first.json
    assert run["kernels"] and "H100" in run["gpu"]["name"] and run["allocations"][0]["job"].isdigit()
    assert Path(run["directory"], "stdout.log").read_text() == "s3cret é\n"
    again = cluster.chisel("run", "--gpus", 2, SHOW_GPUS)
    assert (again.stdout, "short job" in again.stderr) == ("0,1\n", False)


def test_the_queue_is_shown_and_a_job_can_be_cancelled_or_taken_up_again(cluster, controller):
    go = cluster.folder / "go"
    first = cluster.start("run", "--gpus", 2, f"echo up; {wait_for(go)}; echo done")
    assert first.stdout.readline() == "up\n"
    first.kill()
    waiting = cluster.start("run", "echo never")
    assert "in gpu" in read_until(waiting, "Queued as Slurm job")
    waiting.send_signal(signal.SIGINT)
    assert finish(waiting, expect=130).stdout == ""
    assert wait_until(lambda: len(controller.jobs()) == 1)
    go.touch()
    run = cluster.json("attach", min(path.name for path in (cluster.project / "chisel-results").iterdir()))
    assert Path(run["directory"], "stdout.log").read_text() == "up\ndone\n"

    running = cluster.start("run", "echo $$; exec sleep 99")
    program = int(running.stdout.readline())
    cluster.chisel("cancel", expect=130)
    finish(running, expect=130)
    assert not is_running(program)


def test_what_slurm_refuses_or_ends_is_said_and_never_requeued(cluster, controller):
    running = cluster.start("run", f"echo $SLURM_JOB_ID; echo once >> {cluster.folder}/starts; sleep 99")
    controller.run("scancel", running.stdout.readline().strip())
    assert "Slurm cancelled the job" in finish(running, expect=3).stderr
    assert wait_until(lambda: not controller.jobs()) and (cluster.folder / "starts").read_text() == "once\n"
    cluster.host["slurm"]["partition"] = "nowhere"
    assert "invalid partition" in cluster.chisel("run", "true", expect=3).stderr.lower()


def test_a_sweep_and_a_beam_spread_over_allocations(cluster, needs_torch):
    seen = cluster.folder / "seen"
    seen.mkdir()
    cluster.host |= {"spread": 2, "python": sys.executable}
    cluster.write({"k.py": KERNEL})
    options = [*QUICK, "-e", f"SEEN={seen}", "-e", "OMP_NUM_THREADS=1"]
    run = cluster.json("bench", "k.py", *options, "--shape=8,8", "--shape=4,4", "--shape=2,2")
    assert [case["name"].split()[0] for case in run["bench"]["cases"]] == ["8x8", "4x4", "2x2"]
    assert {one["job"] for one in run["allocations"]} == set(os.listdir(seen)) and len(run["allocations"]) == 2
    assert run["verdict"] == "slower" and run["bench"]["stages"][0]["calls"] == 9

    search = cluster.chisel(
        "optimize", "--json", "k.py", *options, "--shape=8,8", "--tune=PAUSE=0.05,0.06", "--beam-width=2"
    )
    assert [variant["verdict"] for variant in search.json["variants"]] == ["correct", "slower", "slower"]


@pytest.mark.parametrize(
    ("script", "status", "said"),
    [
        ('exec "$1" "$2" "$3" "$4" /not/mounted "$6" "$7"', "target_failed", "out of sight"),
        ("echo 'Error: no such image'; exit 125", "target_failed", "no such image"),
        ('exec "$@" </dev/null', "target_failed", "standard input"),
        (
            """"$@"; echo 'slurmstepd: error: *** STEP 7.0 ON n CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***'""",
            "timed_out",
            "time limit",
        ),
    ],
)
def test_a_launchers_fault_is_named(local, script, status, said):
    executable(local.bin / "enter", script)
    local.host["launcher"] = ["enter"]
    run = local.json("run", "--", "/bin/sh", "-c", ":", expect=3 if status == "target_failed" else 1)
    assert run["status"] == status and said in run["error"]["message"] + run["error"]["hint"]


def test_a_job_ends_with_its_relay(local):
    only_on_the_node(local, "nvidia-smi")
    assert "H100" in local.chisel("doctor", expect=3).stdout
    running = local.start("run", "echo $$; exec sleep 99")
    program = int(running.stdout.readline())
    (owner,) = local.remote.glob("jobs/*/supervisor.json")
    os.kill(json.loads(owner.read_text())["pid"], signal.SIGKILL)
    assert "lost" in finish(running, expect=3).stderr and wait_until(lambda: not is_running(program))


def test_jobs_spread_over_a_machines_gpus_and_torchrun_takes_them_all(local):
    local.install("nvidia-smi", gpus=3, busy="GPU-00000000")
    executable(local.bin / "torchrun", 'echo "${CUDA_VISIBLE_DEVICES-all}"')
    go = local.folder / "go"
    first = local.start("run", f"{SHOW_GPUS}; {wait_for(go)}")
    assert first.stdout.readline() == "1\n"  # another user has the first
    assert local.out("--gpus", 2, SHOW_GPUS) == "2,0\n"
    ranks = local.start("run", "--python", sys.executable, "torchrun train")
    read_until(ranks, "Queued")
    go.touch()
    assert (finish(ranks).stdout, finish(first).stdout) == ("all\n", "")
    assert "has 3" in local.chisel("run", "--gpus", 4, "true", expect=2).stderr


@pytest.mark.parametrize(
    "settings", [{"slurm": {"time": "soon"}}, {"slurm": {"gpu": 1}}, {"spread": 0}, {"launcher": "a b"}]
)
def test_a_wrong_setting_is_refused(local, settings):
    local.host |= settings
    assert "[hosts.local" in local.chisel("run", "true", expect=2).stderr
