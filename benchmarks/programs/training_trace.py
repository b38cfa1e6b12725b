"""Writes the nsys export of a made-up training loop, in the schema of a real one.

    python benchmarks/programs/training_trace.py PATH LAUNCHES

A step copies a batch in, launches 500 kernels of 120 names on three streams inside nested NVTX ranges, and waits
for its loss. A third of the kernels take their grid from the batch's length. Most are shorter than their launch
call, so there is a gap to explain after nearly half of them.
"""

import contextlib
import random
import shutil
import sqlite3
import sys
from collections import defaultdict
from pathlib import Path

TEMPLATE = Path(__file__).resolve().parents[2] / "tests/fixtures/nvidia/torch_train.sqlite"
KERNEL, CALL, COPY, MEMSET = (f"CUPTI_ACTIVITY_KIND_{kind}" for kind in ("KERNEL", "RUNTIME", "MEMCPY", "MEMSET"))
RANGE = "NVTX_EVENTS"
PROCESS = 1 << 48 | 4121 << 24
MAIN, BACKWARD = PROCESS | 4121, PROCESS | 4160
NAMES, LAYERS, KERNELS_OF_A_LAYER = 120, 10, 25
PLACE = "start, end, deviceId, contextId, greenContextId, streamId, correlationId, globalPid"
COLUMNS = {
    KERNEL: f"{PLACE}, demangledName, shortName, mangledName, launchType, cacheConfig, registersPerThread, gridX, "
    "gridY, gridZ, blockX, blockY, blockZ, staticSharedMemory, dynamicSharedMemory, localMemoryPerThread, "
    "localMemoryTotal, gridId, sharedMemoryExecuted, sharedMemoryLimitConfig",
    CALL: "start, end, eventClass, globalTid, correlationId, nameId, returnValue",
    COPY: f"{PLACE}, bytes, copyKind",
    MEMSET: f"{PLACE}, bytes, value",
    RANGE: "start, end, eventType, text, globalTid",
}


class Program:
    def __init__(self) -> None:
        self.chance = chance = random.Random(0)
        self.rows: dict[str, list[tuple[object, ...]]] = defaultdict(list)
        self.strings: dict[str, int] = {}
        self.host_ns, self.link, self.launches, self.thread = 2 * 10**9, 0, 0, MAIN
        self.free_ns: dict[int, int] = defaultdict(int)
        self.kernels = [
            (
                self.string(f"void at::native::kernel_{number}<{'at::native::Functor<float, 4>, ' * 6}int>(int, T1)"),
                chance.choice((1500, 2000, 2500, 3000, 4000, 6000, 12_000, 30_000)),
                chance.choice((16, 32, 64, 128, 255)),
                chance.choice((1, 132, 2048, 65_536)),
                chance.choice((128, 256, 1024)),
                chance.choice((0, 0, 13_056, 33_792)),
            )
            for number in range(NAMES)
        ]
        self.layers = [chance.choices(range(NAMES), k=KERNELS_OF_A_LAYER) for _ in range(2 * LAYERS)]

    def string(self, text: str) -> int:
        return self.strings.setdefault(text, 1000 + len(self.strings))

    def call(self, name: str, until_ns: int = 0) -> None:
        start_ns = self.host_ns + self.chance.randrange(500, 9000)
        self.host_ns, self.link = max(start_ns, until_ns) + self.chance.randrange(2000, 5000), self.link + 1
        self.rows[CALL].append((start_ns, self.host_ns, 0, self.thread, self.link, self.string(name), 0))

    def enqueue(self, table: str, stream: int, usual_ns: int, *rest: int) -> None:
        start_ns = max(self.free_ns[stream] + 900, self.host_ns)
        self.free_ns[stream] = start_ns + int(usual_ns * (0.9 + 0.2 * self.chance.random()))
        self.rows[table].append((start_ns, self.free_ns[stream], 0, 1, 0, stream, self.link, PROCESS, *rest))

    def launch(self, number: int, length: int) -> None:
        name, usual_ns, registers, blocks, threads, shared_bytes = self.kernels[number]
        if number % 5 == 0:
            self.call("cudaStreamIsCapturing_v10000")
        self.call("cudaLaunchKernel_v7000" if number % 4 else "cuLaunchKernel")
        self.launches += 1
        shape = registers, blocks, 1 if number % 3 else length, 1, threads, 1, 1, 0, shared_bytes
        stream = {0: 13, 1: 21}.get(number % 16, 7)
        self.enqueue(KERNEL, stream, usual_ns, name, name, name, 1, 1, *shape, 0, 250871808, self.launches, 32768, 0)

    @contextlib.contextmanager
    def range(self, name: str):
        start_ns = self.host_ns
        yield
        self.rows[RANGE].append((start_ns, self.host_ns, 59, name, self.thread))

    def step(self) -> None:
        length = self.chance.randrange(16, 48)
        self.host_ns += self.chance.randrange(200_000, 400_000)
        self.call("cudaMemcpyAsync_v3020")
        self.enqueue(COPY, 7, 2000 * length, length << 16, 1)
        for thread, name, first in ((MAIN, "forward", 0), (BACKWARD, "backward", LAYERS)):
            self.thread = thread
            with self.range(name):
                for depth, layer in enumerate(self.layers[first : first + LAYERS]):
                    with self.range(f"{name} of layer {depth}"):
                        self.call("cudaMemsetAsync_v3020")
                        self.enqueue(MEMSET, 7, 800, 4, 0)
                        for number in layer:
                            self.launch(number, length)
        self.thread = MAIN
        self.call("cudaMemcpyAsync_v3020")
        self.enqueue(COPY, 7, 2000, 4, 2)
        self.call("cudaStreamSynchronize_v3020", self.free_ns[7])


def write(path: Path, launches: int) -> None:
    shutil.copyfile(TEMPLATE, path)
    program = Program()
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        for table in COLUMNS:
            database.execute(f"DELETE FROM {table}")
        database.commit()
        database.executescript("PRAGMA page_size = 4096; VACUUM")  # as nsys writes it; the fixture's pages are smaller
        while program.launches < launches:
            with program.range("step"):
                program.step()
            for table, columns in COLUMNS.items():
                marks = ", ".join("?" * len(columns.split()))
                database.executemany(f"INSERT INTO {table} ({columns}) VALUES ({marks})", program.rows.pop(table))
        database.executemany("INSERT INTO StringIds (value, id) VALUES (?, ?)", program.strings.items())


if __name__ == "__main__":
    write(Path(sys.argv[1]), int(sys.argv[2]))
