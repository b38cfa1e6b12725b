"""What the memory tracer must find, worked out on paper. The GPU's runs and their recordings both answer to it."""

import csv
import shutil
import tomllib
from pathlib import Path

from support import EXAMPLES, ROOT, write

EVERY_TOOL = "footprint,hotness,heatmap,blocks,reuse,trace,tensors,timeline"
CORNERS = ROOT / "tests/gpu/programs/memory_corners.cu"
N, SIDE = 1 << 22, 512


def install_example_plugin(folder):
    """As pip would leave it. Returns the folder, for PYTHONPATH."""
    groups = tomllib.loads((EXAMPLES / "plugin/pyproject.toml").read_text())["project"]["entry-points"]
    install_plugin(folder, groups, {})
    shutil.copy(EXAMPLES / "plugin/chisel_example.py", folder)
    return str(folder)


def install_plugin(folder, groups, files):
    points = "".join(f"[{group}]\n" + "".join(f"{k} = {v}\n" for k, v in own.items()) for group, own in groups.items())
    info = {"plugin-1.dist-info/METADATA": "Name: plugin\nVersion: 1\n", "plugin-1.dist-info/entry_points.txt": points}
    write(folder, info | files)


def rows(run, tool, table, **wanted):
    """All of a table's rows that fit, with kernels under their bare names."""
    found = run["analyses"][tool]["tables"][table]
    every = found["rows"]
    if found["file"]:
        with Path(run["directory"], found["file"]).open(newline="") as file:
            every = [{k: int(v) if v.isdigit() else v for k, v in row.items()} for row in csv.DictReader(file)]
    every = [{**row, "kernel": row["kernel"].partition("(")[0]} if "kernel" in row else row for row in every]
    return [row for row in every if wanted.items() <= row.items()]


def pick(found, *keys):
    """By the first key, the values of the rest."""
    return {row[keys[0]]: tuple(row[key] for key in keys[1:]) for row in found}


def line_of(path, text):
    (number,) = (number for number, line in enumerate(path.read_text().splitlines(), 1) if text in line)
    return number


def check_patterns(run):
    counts = ("launches", "loads", "stores", "atomics", "touched_bytes", "working_set_bytes")
    assert pick(rows(run, "footprint", "kernels"), "kernel", *counts) == {
        "streaming": (4, 2 * N, N, 0, 12 * N, 12 * N),
        "strided": (1, N // 16, N // 16, 0, 8 * N // 16, (32 + 4) * N // 16),
        "gather": (1, 2 * N, N, 0, 8 * N + 4 * 4096, 8 * N + 4 * 4096),
        "tiled_matmul": (1, 2 * SIDE**3 // 32, SIDE**2, 0, 12 * SIDE**2, 12 * SIDE**2),
        "histogram": (1, N, 0, N, 4 * N + 4 * 256, 4 * N + 4 * 256),
    }
    gather = pick(rows(run, "footprint", "buffers", kernel="gather"), "buffer", "touched_bytes", "coalesced_pct")
    assert gather == {"index": (4 * N, 100), "table": (4 * 4096, 12.5), "out": (4 * N, 100)}
    assert pick(rows(run, "footprint", "unused"), "buffer", "size_bytes") == {"spare": (4 * N,)}

    hot = pick(rows(run, "hotness", "kernels"), "kernel", "accesses", "ranges")
    assert (hot["streaming"], hot["tiled_matmul"]) == ((12 * N, 24), (2 * SIDE**3 // 32 + SIDE**2, 3))
    assert rows(run, "hotness", "ranges")[0]["accesses"] == 2 * N  # the table and the bins share one
    assert sum(map(sum, run["analyses"]["hotness"]["heatmaps"][0]["cells"])) == sum(one[0] for one in hot.values())

    tiles = pick(rows(run, "heatmap", "buffers", kernel="tiled_matmul"), "buffer", "sectors", "accesses", "most_warps")
    assert tiles == {"x": (32 * SIDE // 8, 32 * SIDE, 1), "y": (32 * SIDE // 8, 32 * SIDE, 1), "out": (128, 1024, 1)}
    blocks = pick(rows(run, "blocks", "kernels"), "kernel", "blocks", "least", "most")
    assert (blocks["streaming"], blocks["tiled_matmul"]) == ((N // 256, 24, 24), (256, 32 * 33, 32 * 33))
    # Sixteen blocks read each tile.
    reused = pick(rows(run, "reuse", "pairs", kernel="tiled_matmul"), "buffer", "scope", "reused_bytes")
    assert reused == dict.fromkeys("xy", ("other block", 15 * 4 * SIDE**2))
    assert not rows(run, "reuse", "pairs", kernel="streaming")

    (strided,) = rows(run, "trace", "launches", kernel="strided")
    accesses = rows(run, "trace", "accesses", launch=strided["launch"])
    assert len(accesses) == strided["kept"] < strided["accesses"] and strided["incomplete"] == "cut"
    for access in accesses:
        index = 256 * int(access["block"].split(",")[0]) + int(access["thread"].split(",")[0])
        assert access["offset"] == 4 * index * {"x": 16, "out": 1}[access["buffer"]]

    (peak,) = rows(run, "timeline", "peaks")
    assert (peak["peak_bytes"], peak["left_bytes"]) == (20 * N + 4 * 4352, 16 * N + 4 * 4352)
    assert {row["buffer"] for row in rows(run, "timeline", "holders")} == {
        "x",
        "y",
        "index",
        "out",
        "spare",
        "table",
        "bins",
    }

    findings = {kernel["name"].partition("(")[0]: kernel["findings"] for kernel in run["kernels"] if kernel["findings"]}
    assert findings.keys() == {"strided", "gather"}
    (finding,) = findings["strided"]
    assert finding["cause"] == "uncoalesced_loads" and "`x` (" in finding["evidence"] and finding["saving_ns"] is None
    assert finding["source"]["line"] == line_of(EXAMPLES / "memory/patterns.cu", "x[i * STRIDE]")
    assert all(kernel["total_ns"] is None for kernel in run["kernels"])


def check_corners(run):
    n = 1 << 16
    counts = pick(rows(run, "footprint", "kernels"), "kernel", "launches", "all_loads", "all_stores", "touched_bytes")
    assert counts == {
        **dict.fromkeys(("on_pool", "on_managed", "on_pinned"), (1, n, n, 4 * n)),
        "in_thread": (100, 100 * n, 100 * n, 4 * n),
        "in_range": (2, 2 * n, 2 * n, 4 * n),
        "async_copy": (1, 2 * n, n, 20 * n + 1024),
        "uneven": (1, 16 * 36, 8, 16 * 8 + 32),
        "write_then_read": (1, 64, 128, 512),
        "textured": (1, 0, 32, 128),
    }
    assert rows(run, "footprint", "kernels", kernel="textured")[0]["incomplete"] == "textures unseen"
    assert "cover 109 of 112 launches: 3 are in CUDA graphs." in " ".join(run["warnings"])
    assert pick(rows(run, "blocks", "kernels", kernel="uneven"), "busiest", "least", "most") == {"7,0,0": (2, 9)}
    (pair,) = rows(run, "reuse", "pairs", kernel="write_then_read")
    assert (pair["origin_kind"], pair["scope"], pair["reused_bytes"]) == ("store", "same block", 256)
    assert pair["origin"].endswith(f":{line_of(CORNERS, 'data[threadIdx.x] = threadIdx.x')}")
    assert pick(rows(run, "tensors", "prefetch"), "buffer", "kernel", "advice") == {
        "managed": ("on_managed", "all of it")
    }


def check_training(run):
    def at(text):
        return f"train_step.py:{line_of(EXAMPLES / 'memory/train_step.py', text)}"

    table_bytes = 4 * 8192 * 256
    (lookup,) = (
        row for row in rows(run, "tensors", "operators", buffer="Net.embedding.weight") if "embedding" in row["within"]
    )
    assert lookup["called_at"].endswith(at("self.embedding(tokens)")) and lookup["shape"] == "float32[8192,256]"
    assert (lookup["launches"], lookup["touched_bytes"], lookup["written_bytes"]) == (3, table_bytes // 4, 0)
    (forward,) = rows(run, "tensors", "operators", operator="aten::addmm", buffer="Net.hidden.weight")
    assert (forward["touched_bytes"], forward["within"]) == (4 * 256 * 1024, "aten::linear")
    written = [
        row for row in rows(run, "tensors", "operators", buffer="Net.hidden.weight.grad") if row["written_bytes"]
    ]
    assert written and all("AddmmBackward0" in row["within"] for row in written)
    assert all(row["called_at"].endswith(at("loss.backward()")) for row in written)
    (moment,) = rows(
        run, "tensors", "operators", operator="aten::_foreach_lerp_", buffer="Net.embedding.weight.exp_avg"
    )
    assert (moment["read_bytes"], moment["written_bytes"]) == (3 * table_bytes, 3 * table_bytes)
    assert rows(run, "tensors", "prefetch", buffer="Net.embedding.weight")[0]["touched_pct"] == 25
    (forgotten,) = rows(run, "footprint", "unused", size_bytes=4 << 22)
    assert forgotten["source"].endswith(at("forgotten = "))
    check_training_timeline(run)


def check_training_timeline(run):
    peaks = pick(rows(run, "timeline", "peaks"), "kind", "peak_bytes")
    parameters_bytes = 4 * (8192 * 256 + 257 * 1024 + 1025 * 10)
    assert peaks["allocated"][0] > peaks["tensors"][0] > 4 * parameters_bytes + (4 << 22)
    holders = rows(run, "timeline", "holders")
    place = f"train_step.py:{line_of(EXAMPLES / 'memory/train_step.py', 'Net().cuda()')}"
    assert sum(row["held_bytes"] for row in holders if (row["source"] or "").endswith(place)) == parameters_bytes
    assert sum(row["held_bytes"] for row in holders) <= peaks["allocated"][0]
