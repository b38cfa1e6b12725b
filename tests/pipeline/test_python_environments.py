"""Python programs: their own modules, the choice of interpreter, and environments made by the real uv."""

import functools
import http.server
import subprocess
import sys
import threading
import zipfile

import pytest

from support import write

pytestmark = pytest.mark.slow

VERSIONS = "import alpha, beta; print(alpha.VERSION, beta.VERSION)"


def make_wheel(folder, name, version, requires=()):
    info = f"{name}-{version}.dist-info"
    path = folder / f"{name}-{version}-py3-none-any.whl"
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{name}/__init__.py", f"VERSION = {version!r}")
        needs = "".join(f"Requires-Dist: {other}\n" for other in requires)
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", f"{name}/__init__.py,,\n{info}/METADATA,,\n{info}/WHEEL,,\n{info}/RECORD,,\n")
    return path


def make_python(folder, torch_build=None, **packages):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (site,) = folder.glob("lib/*/site-packages")
    for name, version in packages.items():
        zipfile.ZipFile(make_wheel(folder / "wheels", name, version)).extractall(site)
    if torch_build:
        write(site, {"torch/version.py": torch_build})
    return folder / "bin"


@pytest.fixture
def index(local):
    """A package index on loopback. The list holds the wheels that were fetched."""
    fetched, root = [], local.folder / "index"
    for version in ("1.0", "2.0"):
        make_wheel(root / "alpha", "alpha", version, requires=["beta"])
        make_wheel(root / "beta", "beta", version)

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            fetched.extend([self.path.rpartition("/")[2]] if self.path.endswith(".whl") else [])

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=root))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    local.env["UV_DEFAULT_INDEX"] = f"http://127.0.0.1:{server.server_port}"
    yield fetched
    server.shutdown()


def test_local_imports_go_along_and_nothing_else(local):
    main = "import os, helper as h\nfrom pkg import (\n  sub,  # why\n)\nfrom ns.leaf import X\nprint(h.A, sub.B, X, os.listdir('ns'))"
    local.write({"app/main.py": main, "app/helper.py": "if True: from deeper import A", "app/deeper.py": "A = 1"})
    local.write({"app/pkg/__init__.py": "", "app/pkg/sub.py": "from .inner import B", "app/pkg/inner.py": "B = 2"})
    local.write({"app/ns/leaf.py": "X = 3", "app/ns/unused.py": "", "app/unrelated.py": ""})
    assert local.out("-f", "app/main.py", "-e", "PYTHONDONTWRITEBYTECODE=1") == "1 2 3 ['leaf.py']\n"
    assert not list(local.remote.rglob("unrelated.py"))
    assert local.out("-f", "app/helper.py", "-f", "app/main.py").startswith("1 2 3")


def test_a_python_with_torch_is_found_off_the_path(local):
    home = local.folder / "home"
    local.install("nvidia-smi")
    make_python(home / "a-cpu-env", "cuda = None\nhip = None", torch="2.9")
    make_python(home / "work" / ".venv", "cuda: Optional[str] = '13.0'\nhip = None", torch="2.8")
    local.env["CHISEL_SEARCH"] = "everywhere"
    local.write({"t.py": "import torch; print(torch.VERSION)", "requirements.txt": "torch>=2\n"})
    assert local.out("-f", "t.py") == local.out("-f", "t.py", "python3 t.py") == "2.8\n"
    assert local.out("-f", "t.py", "--python", "~/a-cpu-env/bin/python") == "2.9\n"
    assert (
        "no working Python" in local.json("run", "-f", "t.py", "--python", "/no/python", expect=3)["error"]["message"]
    )


def test_a_target_that_has_the_packages_needs_no_network(local):
    local.host["path"].append(str(make_python(local.folder / "env", alpha="1.5", beta="1.0")))
    local.write(
        {
            "v.py": VERSIONS,
            "requirements.txt": "alpha>=1.2  # why\n-r more.txt\n",
            "more.txt": "Beta==1.0\ngamma; os_name=='nt'",
        }
    )
    assert local.out("-f", "v.py", "-e", "UV_TORCH_BACKEND=") == "1.5 1.0\n"
    run = local.json("run", "-f", "v.py", "--with", "delta", expect=3)
    assert "could not be installed" in run["error"]["message"]
    assert "--python" in run["error"]["hint"]


def test_a_conda_freeze_uses_the_targets_packages_and_installs_what_it_lacks(local, index):
    local.host["path"].append(str(make_python(local.folder / "env", beta="1.5")))
    freeze = "beta @ file:///build/beta_1700000000/src\nconda @ file:///croot/conda_1689269889729/work\n"
    local.write({"b.py": "import beta; print(beta.VERSION)", "v.py": VERSIONS, "requirements.txt": freeze})
    result = local.chisel("run", "-f", "b.py")
    assert (result.stdout, "environment" in result.stderr) == ("1.5\n", False)
    wheel = "alpha @ file:///croot/alpha_1708638617955/work/dist/alpha-1.0-py3-none-any.whl#sha256=00\n"
    local.write({"requirements.txt": freeze + wheel})
    result = local.chisel("run", "-f", "v.py")
    assert result.stdout == "2.0 1.5\n"
    assert "The target lacks alpha, listed by conda's build folder" in result.stderr


def test_a_private_wheels_path_is_never_swapped_for_the_indexs_package(local, index):
    local.host["path"].append(str(make_python(local.folder / "env", alpha="1.5", beta="1.5")))
    local.write({"v.py": VERSIONS, "requirements.txt": "alpha @ file:///gone/alpha-1.5-py3-none-any.whl"})
    assert local.out("-f", "v.py") == "1.5 1.5\n"
    local.write({"requirements.txt": f"alpha @ {make_wheel(local.folder / 'own', 'alpha', '3.0').as_uri()}"})
    assert local.out("-f", "v.py") == "3.0 1.5\n"
    local.write({"requirements.txt": "alpha @ file:///gone/alpha-2.0-py3-none-any.whl"})
    assert "which has to exist there" in local.chisel("run", "-f", "v.py", expect=1).stderr
    assert index == []


def test_packages_are_installed_once(local, index):
    local.write({"v.py": VERSIONS})
    assert "--with" in local.json("run", "-f", "v.py", expect=1)["error"]["hint"]
    assert local.out("-f", "v.py", "--with", "alpha<2") == "1.0 2.0\n"
    index.clear()
    assert local.json("run", "-f", "v.py", "--with", "alpha<2")["steps"][0]["reused"]
    assert index == []
    assert local.json("run", "-f", "v.py", "--with", "alpha>9", expect=1)["status"] == "build_failed"


def test_an_environment_borrows_from_its_base_and_never_changes_it(local, index):
    base = local.folder / "env"
    local.host["path"].append(str(make_python(base, beta="1.5", torch="2.8")))
    local.write({"v.py": f"import torch; {VERSIONS}"})
    local.env["PYTHONDONTWRITEBYTECODE"] = "1"
    before = sorted(base.rglob("*"))
    assert local.out("-f", "v.py", "--with", "alpha") == "2.0 1.5\n"
    assert not any(name.startswith("beta") for name in index)
    assert local.out("-f", "v.py", "--with", "alpha", "--with", "beta==2.0") == "2.0 2.0\n"
    assert sorted(base.rglob("*")) == before


def test_a_lock_file_pins_what_the_project_needs(local, index):
    project = '[project]\nname = "p"\nversion = "1"\ndependencies = ["alpha"]\n[dependency-groups]\ndev = ["absent"]\n'
    lock = """
[[package]]
name = "alpha"
version = "1.0"
dependencies = [{ name = "beta" }]
[[package]]
name = "beta"
version = "1.0"
[[package]]
name = "absent"
version = "1.0"
"""
    local.write({"scripts/v.py": VERSIONS, "pyproject.toml": project})
    assert local.out("-f", "scripts/v.py") == "2.0 2.0\n"
    local.write({"uv.lock": lock})
    assert local.out("-f", ".", "python scripts/v.py") == "1.0 1.0\n"


def test_a_local_wheel_installs_without_an_index(local):
    wheel = make_wheel(local.project / "dist", "gamma", "3.0")
    assert local.out("--with", wheel, "python -c 'import gamma; print(gamma.VERSION)'") == "3.0\n"


def test_a_program_that_is_not_python_ignores_requirements(local):
    local.write({"requirements.txt": "absent\n"})
    assert local.out("-f", ".", "echo plain") == "plain\n"


def test_a_local_folder_of_wheels_serves_requirements(local):
    make_wheel(local.project / "wheels", "gamma", "3.0")
    local.write(
        {"g.py": "import gamma; print(gamma.VERSION)", "requirements.txt": "--no-index\n--find-links ./wheels\ngamma\n"}
    )
    assert local.out("-f", "g.py") == "3.0\n"
