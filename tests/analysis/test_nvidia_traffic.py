"""DRAM traffic, whose metrics differ from chip to chip."""

import pytest

from chisel.analysis.kernel import nvidia_counters
from chisel.model.counters import RawLaunch
from chisel.model.timeline import Shape
from chisel.profilers.ncu import counter_stage


@pytest.mark.parametrize(
    "values",
    [{"dram__bytes_read.sum": 2000, "dram__bytes_write.sum": 1000}, {"dram__bytes.sum": 3000}],
    ids=["gh100", "gb202"],
)
def test_each_chip_is_asked_for_metrics_that_give_its_traffic(values):
    assert values.keys() <= set(counter_stage._METRICS)
    assert nvidia_counters.neutral(RawLaunch(Shape(), 1000, values))["dram_bytes"] == 3000
