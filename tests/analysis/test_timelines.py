"""The timeline's diagnosis on made-up programs, whose right answer is known."""

import pytest

from chisel.analysis import diagnose
from chisel.analysis.timeline.gaps import Gaps
from chisel.analysis.timeline.launches import Launches
from chisel.model.timeline import Label, Shape, Timeline

US, MS = 1000, 1_000_000


class Program:
    """A host thread and one stream."""

    def __init__(self):
        self.timeline, self.host, self.gpu, self.link = Timeline(), 0, 0, 0

    def call(self, name, until):
        self.link += 1
        self.timeline.track("call", "host").add(self.host, until, self.timeline.label(Label(name)), self.link)
        self.host = until

    def enqueue(self, kind, label, time_ns):
        start = max(self.gpu + US, self.host)
        self.gpu = start + time_ns
        self.timeline.track(kind, "stream").add(start, self.gpu, self.timeline.label(label), self.link)

    def launch(self, name, time_ns, blocks=100):
        self.call("cudaLaunchKernel", self.host + 5 * US)
        self.enqueue("kernel", Label(name, Shape((blocks, 1, 1), (256, 1, 1))), time_ns)

    def copy(self, size_bytes):
        self.enqueue("copy", Label("host_to_device", size_bytes=size_bytes), 2 * US + size_bytes // 10)
        self.call("cudaMemcpy", self.gpu + 5 * US)

    def sync(self):
        self.call("cudaDeviceSynchronize", max(self.host, self.gpu) + 3 * US)


def varying_shapes(program):
    for step in range(50):
        program.host += 20 * MS
        program.launch("attention", MS, blocks=100 + step)
        program.sync()


def slow_training_then_quick_evaluation(program):
    for _ in range(20):
        program.host += 30 * MS
        program.launch("train", 5 * MS)
    for _ in range(500):
        program.launch("evaluate", 20 * US)


def one_pause_before_timing(program):
    for step in range(53):
        program.launch("kernel", MS)
        if step == 2:
            program.sync()
            program.host += 500 * MS


def many_small_copies(program):
    for _ in range(50):
        for _ in range(20):
            program.copy(32_000)
        program.launch("kernel", 20 * US)


def a_sync_around_each_long_kernel(program):
    for _ in range(20):
        program.launch("kernel", 10 * MS)
        program.sync()


def a_prefetch_beside_tiny_kernels(program):
    label = program.timeline.label(Label("host_to_device", size_bytes=1 << 26))
    for _ in range(10):
        program.timeline.track("copy", "other").add(program.host, program.host + 2 * MS, label)
        for _ in range(100):
            program.host += 20 * US
            program.launch("kernel", 2 * US)


def one_launch_between_large_copies(program):
    program.copy(1 << 28)
    program.launch("kernel", MS)
    program.copy(1 << 28)


def two_launches_far_apart(program):
    program.launch("first", MS)
    program.host += 2000 * MS
    program.launch("second", MS)


@pytest.mark.parametrize(
    ("play", "causes", "said"),
    [
        (varying_shapes, ["host_bound"], "95%"),
        (slow_training_then_quick_evaluation, ["host_bound"], "18 times"),
        (one_pause_before_timing, ["gpu_busy"], "leaves out 500 ms"),
        (many_small_copies, ["transfer_bound"], "waits for copies"),
        (a_sync_around_each_long_kernel, ["gpu_busy"], "100%"),
        (a_prefetch_beside_tiny_kernels, ["launch_bound"], "23.0 us"),
        (one_launch_between_large_copies, ["transfer_bound"], "537 MB"),
        (two_launches_far_apart, [], ""),
    ],
)
def test_the_cause_of_idle_time(play, causes, said):
    play(program := Program())
    findings = diagnose.of_timeline(Gaps(Launches(program.timeline)).measure())
    assert [finding.cause for finding in findings] == causes
    assert said in "".join(finding.evidence for finding in findings)
