"""The export of an ncu report through NVIDIA's Python module, and its reader."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import pytest

import chisel
from chisel.analysis.kernel import sass
from chisel.model.counters import Instruction
from chisel_agent.steps import export_ncu
from support import NVIDIA
from support.traces import diagnosed


def test_an_export_gives_the_finding_and_its_line():
    naive = diagnosed(NVIDIA / "matmul_automatic.json").kernels[0]
    assert naive.findings[0].cause == "uncoalesced_loads" and "+=" in naive.findings[0].source.text


def test_a_line_is_quoted_from_the_users_file_if_the_report_has_no_source(tmp_path):
    export = json.loads((NVIDIA / "matmul_automatic.json").read_text())
    lines = [""] * 200
    for place in (one["place"] for result in export["results"] for one in result["instructions"] if one["place"]):
        if place[0].endswith("matmul.cu"):
            lines[place[1] - 1] = f"    {place[2]}"
        place[2] = ""  # as from `--ncu='--set full'`, which does not import the source
    (tmp_path / "ncu.json").write_text(json.dumps(export))
    (tmp_path / "matmul.cu").write_text("\n".join(lines))
    naive = chisel.analyze(tmp_path / "ncu.json", output_dir=tmp_path / "results").kernels[0]
    assert naive.findings[0].source.text == "sum += a[row * n + k] * b[k * n + col];"
    assert all(line.text for line in naive.lines)


def test_sums_by_opcode_leave_the_counters_as_they_are():
    for result in json.loads((NVIDIA / "matmul_automatic.json").read_text())["results"]:
        whole, sums = result["instructions"], export_ncu.by_opcode(result["instructions"])
        assert len(sums) < len(whole) / 2
        assert sass.totals([Instruction(**one) for one in sums]) == sass.totals([Instruction(**one) for one in whole])


@pytest.mark.skipif(not importlib.util.find_spec("ncu_report"), reason="needs the ncu-report package")
def test_the_module_is_the_newest_beside_a_toolkits_ncu(tmp_path):
    module = Path(importlib.util.find_spec("ncu_report").origin)
    for version in ("2024.1", "2025.3"):
        (tmp_path / f"nsight-compute-{version}/extras").mkdir(parents=True)
    (tmp_path / "nsight-compute-2024.1/extras/python").mkdir()
    (tmp_path / "nsight-compute-2025.3/extras/python").symlink_to(module.parents[module.name == "__init__.py"])
    arguments = [NVIDIA / "matmul_naive.ncu-rep", tmp_path / "ncu.json", tmp_path / "bin/ncu"]
    subprocess.run([sys.executable, "-I", "-S", "-B", export_ncu.__file__, *arguments], check=True)
    ours, theirs = (diagnosed(path).kernels[0] for path in (arguments[1], arguments[0]))
    assert (ours.name, ours.total_ns, ours.counters) == (theirs.name, theirs.total_ns, theirs.counters)
