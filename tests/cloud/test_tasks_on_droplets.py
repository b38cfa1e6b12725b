"""`disasm` and `roofline --measure` on a droplet."""

import pytest

from support.laptop import executable

CUBIN, HSACO = (b"\x7fELF" + bytes(14) + bytes([machine, 0]) for machine in (190, 224))


@pytest.mark.parametrize(
    "arguments",
    [
        "k.cu --gpu-type mi300x",
        "k.hip --gpu-type h100",
        "k.cubin --gpu-type mi300x",
        "k.hsaco --gpu-type h100",
        "made.hsaco --build make --gpu-type h100",
        "made --build make --gpu-type mi300x",
    ],
)
def test_the_other_vendor_s_code_rents_nothing(renter, cloud, arguments):
    renter.write({"k.cu": "", "k.hip": "", "k.cubin": CUBIN, "k.hsaco": HSACO})
    assert "AMD" in renter.json("disasm", *arguments.split(), expect=2)["error"]["message"]
    assert not cloud.made()


@pytest.mark.parametrize(
    ("arguments", "status", "code"),
    [("disasm plain.py", "error", 2), ("roofline --measure --max-cost 5", "target_failed", 3)],
)
def test_a_job_that_brings_nothing_home_is_stored_as_failed_with_its_cost(renter, cloud, arguments, status, code):
    silent = 'while [ $# -gt 1 ]; do [ "$1" = -o ] && cp /bin/true "$2"; shift; done'
    cloud.customise = lambda machine: executable(machine.bin / "nvcc", silent)
    renter.write({"plain.py": ""})
    result = renter.chisel(*arguments.split(), "--gpu-type", "h100", "--json", expect=code)
    (stored,) = renter.json("history")["runs"]
    assert "This run cost" in result.stderr
    assert stored["status"] == status
    assert all(result.json[key] == stored[key] for key in ("run_id", "status", "error"))
