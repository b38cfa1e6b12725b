"""What an image lacks is installed when a run needs it, and not before."""

import json
import signal
import zipfile
from pathlib import Path

import pytest

from support import is_running, wait_until, write
from support.laptop import AMD_TOOLS, NVIDIA_TOOLS, executable, finish, install_standins

KERNEL = "int main() { return 0; }\n"
OFFERED = (
    "cuda-nsight-systems-12-9 cuda-nsight-systems-13-1 cuda-nsight-compute-12-9 nsight-systems python3-dev gcc g++ "
    "amdrocm-profiler-base7.14 amdrocm-runtime-dev7.14 amdrocm-runtime-dev7.15"
)


@pytest.fixture
def image(cloud):
    def choose(*tools, fault="", packages=OFFERED):
        def customise(machine):
            settings = {"log": cloud.folder / "calls", "bin": machine.bin}
            install_standins(machine.bin / "later", NVIDIA_TOOLS + AMD_TOOLS, **settings)
            install_standins(machine.bin, ["apt-get"], **settings, packages=packages, fault=fault)
            (machine.bin / "apt-cache").write_text((machine.bin / "apt-get").read_text())
            write(machine.root, {"usr/local/cuda-12.9/version": "", "opt/rocm/core-7.14/version": ""})
            (machine.root / "usr/local/cuda").symlink_to("cuda-12.9")

        cloud.image_tools, cloud.customise = tools, customise

    return choose


def make_wheel(folder, name, version, metadata=""):
    """The folder also becomes that project's page of an index."""
    file, about = f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    write(folder, {"index.html": f'<a href="{file}">{file}</a>'})
    with zipfile.ZipFile(folder / file, "w") as wheel:
        wheel.writestr(f"{name}/__init__.py", f"__version__ = '{version}'")
        wheel.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}")
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{about}/RECORD", "")


def installed(cloud):
    return [[word for word in call[2:] if word[0] != "-"] for call in cloud.calls("apt-get") if "install" in call]


def test_each_profiler_is_installed_once_at_the_toolkit_s_version(renter, cloud, image):
    image("nvidia-smi", "nvcc", fault="locked_once")
    renter.write({"k.cu": KERNEL})
    renter.chisel("run", "-f", "k.cu")
    assert cloud.calls("apt-get") == []
    for _ in range(2):
        assert renter.json("profile", "-f", "k.cu", "--nsys")["kernels"]
    assert renter.json("profile", "-f", "k.cu")["tools"].keys() == {"nsys", "ncu"}
    assert installed(cloud) == [["cuda-nsight-systems-12-9"], ["cuda-nsight-compute-12-9"]]
    assert renter.json("status")["droplets"][0]["uncollected_runs"] == 0


def test_hip_headers_are_installed_for_the_image_s_rocm(renter, cloud, image):
    image("rocminfo", "hipcc")
    renter.write({"k.hip": KERNEL})
    for _ in range(2):
        renter.chisel("run", "-f", "k.hip")
    assert installed(cloud) == [["amdrocm-runtime-dev7.14"]]


@pytest.mark.parametrize(
    ("fault", "packages", "said"), [("offline", OFFERED, "Unable to fetch"), ("", "gcc", "apt offers no nsys")]
)
def test_a_new_droplet_that_cannot_be_equipped_is_destroyed(renter, cloud, image, fault, packages, said):
    image("nvidia-smi", fault=fault, packages=packages)
    assert said in renter.json("profile", "true", expect=3)["error"]["message"]
    assert cloud.live() == []


def test_torch_is_installed_for_a_script_that_imports_it(renter, cloud, image, tmp_path):
    for name in ("torch", "numpy"):
        make_wheel(tmp_path, name, "9.0")
    image("nvidia-smi")
    cloud.target_env = {
        **cloud.target_env,
        "UV_FIND_LINKS": str(tmp_path),
        "UV_OFFLINE": "1",
        "UV_TORCH_BACKEND": "cpu",
    }
    renter.write({"plain.py": "print('plain')", "train.py": "import torch\nprint(torch.__version__)"})
    assert "Python environment" not in renter.chisel("run", "-f", "plain.py").stderr
    first, second = (renter.chisel("run", "-f", "train.py") for _ in range(2))
    assert first.stdout == second.stdout == "9.0\n"
    assert "Python environment" in first.stderr and "Python environment" not in second.stderr


def test_max_cost_holds_if_the_client_dies_during_an_install(renter, cloud, image):
    image("nvidia-smi", fault="slow")
    renter.start("profile", "--max-cost", "0.5", "true")
    wait_until(lambda: cloud.calls("apt-get"))
    renter.shut_lid()
    cloud.faults.clock_ahead_s = 400
    assert wait_until(lambda: cloud.only().gone_at)


def test_another_package_that_is_half_configured_does_no_harm(renter, cloud, image):
    image("nvidia-smi", fault="half_configured")
    equip = cloud.customise
    cloud.customise = lambda machine: (equip(machine), executable(machine.bin / "dpkg-query", "printf installed"))
    assert renter.json("profile", "--nsys", "true")["kernels"]


def test_the_upload_goes_on_while_apt_works_and_each_stage_is_timed(renter, cloud, image):
    image("nvidia-smi", "nvcc", fault="waits_for_the_upload")
    renter.write({"k.cu": KERNEL})
    result = renter.chisel("profile", "--json", "--nsys", "-f", "k.cu")
    stages = result.json["droplet"]["stages"]
    assert [stage["name"] for stage in stages] == [
        *("creating", "SSH", "the watchdog", "the image", "the GPU"),
        *("the upload and the Python environment", "installing tools"),
    ]
    assert all(stage["name"] in result.stderr for stage in stages)
    assert json.loads(Path(result.json["directory"], "run.json").read_text())["droplet"]["stages"] == stages
    assert renter.json("run", "true")["droplet"]["stages"] == []


def test_a_projects_setup_does_not_turn_installing_off(renter, cloud, image):
    image("rocminfo", "hipcc")
    renter.write({"k.hip": KERNEL, "chisel.yaml": "setup: echo mine\n"})
    renter.chisel("run", "-f", "k.hip")
    assert installed(cloud) == [["amdrocm-runtime-dev7.14"]]


def test_with_a_setup_a_failed_install_is_only_a_warning(renter, cloud, image):
    image("nvidia-smi", fault="offline")
    renter.write({"chisel.yaml": "setup: echo mine\n"})
    assert "setup or init may provide it" in renter.chisel("run", "--build", "true", "true").stderr


@pytest.mark.parametrize("has_torch", [True, False])
def test_pytorch_for_a_new_rocm_comes_from_amds_index_if_it_can(renter, cloud, image, tmp_path, has_torch):
    usual, amd = tmp_path / "usual", tmp_path / "amd"
    for name in ("torch", "numpy"):
        make_wheel(usual / name, name, "9.0")
    amd.mkdir()
    if has_torch:
        make_wheel(
            amd / "torch",
            "torch",
            "8.0",
            "Provides-Extra: device-gfx942\nRequires-Dist: kernels; extra == 'device-gfx942'\n",
        )
    else:
        make_wheel(amd / "torch", "torch", "8.0", "Requires-Dist: absent\n")
    make_wheel(amd / "kernels", "kernels", "1.0")
    image("rocminfo")
    sources = {"UV_DEFAULT_INDEX": usual.as_uri(), "CHISEL_ROCM_INDEX": amd.as_uri(), "UV_TORCH_BACKEND": ""}
    cloud.target_env = {**cloud.target_env, **sources}
    listing = "import torch, importlib.metadata as m\nprint(torch.__version__, any(d.name == 'kernels' for d in m.distributions()))"
    renter.write({"train.py": listing})
    assert renter.out("--gpu-type", "mi300x", "-f", "train.py") == ("8.0 True\n" if has_torch else "9.0 False\n")


def test_ctrl_c_stops_the_python_environment_that_was_begun_beside_apt(renter, cloud, image):
    image("nvidia-smi", "nvcc")
    equip, began = cloud.customise, cloud.folder / "began"
    slow_uv = (
        f'[ "$1" != --version ] || exec echo uv 0.9.0; echo $$ > {began}.new; mv {began}.new {began}; exec sleep 600'
    )
    cloud.customise = lambda machine: (equip(machine), executable(machine.bin / "uv", slow_uv))
    renter.write({"main.py": ""})
    running = renter.start("profile", "--nsys", "--down", "-f", "main.py", "--with", "absent")
    wait_until(began.exists)
    running.send_signal(signal.SIGINT)
    finish(running, 130)
    wait_until(lambda: not is_running(int(began.read_text())) and not cloud.live())
