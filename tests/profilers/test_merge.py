"""Files that are read together count each launch once, or say why they cannot."""

from chisel.model.run import Gpu
from chisel.profilers import read as readers
from chisel.store import scrub_env
from support import NVIDIA, write

COUNTERS = "Dispatch_Id,Process_Id,Kernel_Name,Counter_Name,Counter_Value\n1,{pid},k,{counter},5\n"
TRACE = "Kernel_Name,Start_Timestamp,End_Timestamp\n"


def read(folder, files):
    write(folder / "in", files)
    return readers.read_all([folder / "in"])


def warned(profile, words):
    return any(words in warning for warning in profile.warnings)


def test_counter_passes_are_told_by_their_counters_and_processes_add_up(tmp_path):
    files = {
        f"{name}/{pid}.csv": COUNTERS.format(pid=pid, counter=name)
        for name, pid in (("A", 1), ("A", 2), ("B", 3), ("B", 4))
    }
    (kernel,) = read(tmp_path, files).kernels
    assert (kernel.launches, kernel.metrics) == (2, {"A": 5, "B": 5})


def test_processes_share_a_clock_and_separate_runs_do_not(tmp_path):
    profile = read(tmp_path, {"a/1.csv": TRACE + "k,0,10\n", "a/2.csv": TRACE + "k,5,20\n"})
    assert (profile.gpu_busy_ns, profile.warnings) == (20, [])
    profile = read(tmp_path, {"b/1.csv": TRACE + "k,100,110\n"})
    assert (profile.gpu_busy_ns, warned(profile, "separate runs")) == (None, True)


def test_what_is_doubled_left_out_or_from_another_gpu_is_warned_of(tmp_path):
    files = {"all.csv": TRACE + "k,0,10\nk,20,30\n", "part.csv": TRACE + "k,0,10\n", "loss.csv": ""}
    files["kernel_stats.csv"] = "Name,Calls,TotalDurationNs\nhipSaxpy,1,5\n"
    profile = read(tmp_path, files)
    assert all(warned(profile, words) for words in ("1 launch in common", "loss.csv is empty", "the trace lacks"))
    assert warned(readers.read_all([NVIDIA / "jax_mlp.sqlite", NVIDIA / "torch_train.sqlite"]), "different GPUs")


def test_only_rocprofv3_has_pass_folders(tmp_path):
    names = ("triton_softmax", "torch_train")
    profile = read(
        tmp_path, {f"pass_{n}/t.sqlite": (NVIDIA / f"{name}.sqlite").read_bytes() for n, name in enumerate(names)}
    )
    assert sum(kernel.total_ns for kernel in profile.kernels) == 137_700 + 3_179_719


def test_every_export_that_cannot_be_scrubbed_is_named(tmp_path):
    (warning,) = scrub_env.protect(
        [tmp_path / name for name in ("nsys.txt", "nsys.h5", "1.pftrace", "ncu.ncu-rep")], ["KEY"]
    )
    assert warning.startswith("nsys.txt, nsys.h5, 1.pftrace may")


def test_files_that_name_no_gpu_still_tell_its_vendor(tmp_path):
    assert read(tmp_path, {"1.csv": TRACE + "k,0,10\n"}).gpu == Gpu(vendor="amd")
    profile = readers.read_all([NVIDIA / "h200-matmul.details.csv"])
    assert profile.gpu == Gpu(vendor="nvidia")
    assert {launch.vendor for launches in profile.counted.values() for launch in launches} == {"nvidia"}
