import gc
import importlib.util
import os
import shutil
import signal
import sys
from collections import Counter

import pytest

from simulator import Cloud
from support.browser import Browser
from support.customer import Customer
from support.harness import Harness
from support.laptop import Laptop, system_bin
from support.servers import InProcessServer, Sshd, find_sshd

# Port 9 on loopback refuses at once, so nothing under test can reach a package index, DigitalOcean or its
# metadata address.
OFFLINE = dict.fromkeys(("UV_DEFAULT_INDEX", "PIP_INDEX_URL"), "http://127.0.0.1:9/simple")
OFFLINE.update(UV_NO_CONFIG="1", UV_HTTP_RETRIES="0", UV_PYTHON_DOWNLOADS="never", PIP_RETRIES="0")
OFFLINE.update(DIGITALOCEAN_API_URL="http://127.0.0.1:9", DIGITALOCEAN_END_POINT="http://127.0.0.1:9/v2/")
OFFLINE.update(CHISEL_API_URL="http://127.0.0.1:9", ANTHROPIC_BASE_URL="http://127.0.0.1:9")
OFFLINE.update(CHISEL_METADATA_URL="http://127.0.0.1:9/metadata/v1.json", NO_PROXY="127.0.0.1")

# Fixtures and parameters that make a test slow: a droplet that boots, real PyTorch, a browser, or a cluster.
SLOW_TO_SET_UP = {"renter", "needs_torch", "browser", "controller", "postgres", "postgresql"}


def pytest_addoption(parser):
    parser.addoption("--schedules", type=int, help="how many schedules the fault campaign plays; one round by default")
    parser.addoption(
        "--live-gpu", metavar="TYPE", help="let tests/live rent this GPU from DigitalOcean, for real money"
    )


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Most tests wait for a server or a timer, so a small machine has room for more of them than it has cores."""
    return max(5, os.cpu_count() or 1)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    from xdist.scheduler import WorkStealingScheduling

    return WorkStealingScheduling(config, log)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks the slow tests. Tests with a longer timeout start first, so that none is left running alone at the end."""
    for item in items:
        uses = {*item.fixturenames, *map(str, item.callspec.params.values() if hasattr(item, "callspec") else ())}
        if uses & SLOW_TO_SET_UP and not item.get_closest_marker("smoke"):
            item.add_marker("slow")
    items.sort(key=lambda item: item.get_closest_marker("timeout") is None)
    gc.freeze()  # otherwise each full collection searches everything that was imported


def pytest_terminal_summary(terminalreporter):
    reports = terminalreporter.stats.get("passed", [])
    outcomes = Counter(value for report in reports for name, value in report.user_properties if name == "campaign")
    if outcomes:
        terminalreporter.section("fault campaign")
    for outcome, count in sorted(outcomes.items()):
        terminalreporter.line(f"{count:4} {outcome}")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test sees the user's settings, keys, caches or tokens."""
    for name in list(os.environ):
        if name.startswith(
            ("ANTHROPIC_", "CHISEL_", "DIGITALOCEAN_", "XDG_", "GIT_", "UV_", "PIP_", "SSH_AUTH", "CUDA_VISIBLE")
        ):
            monkeypatch.delenv(name)
    (tmp_path / "home").mkdir()
    settings = {
        **OFFLINE,
        "HOME": tmp_path / "home",
        "USERPROFILE": tmp_path / "home",
        "CHISEL_CACHE_DIR": tmp_path / "cache",
        "APPDATA": tmp_path / "home",
        "CHISEL_SSH_CONFIG": os.devnull,
        "CHISEL_SSH_PERSIST": "5",
        "CHISEL_STANDBY_S": "0",  # otherwise a standby would outlive each test of a PyTorch script
        "GIT_CONFIG_NOSYSTEM": "1",
        "OPENBLAS_NUM_THREADS": "1",  # its idle threads spin
        "PYTHONUTF8": "1",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def laptop(tmp_path):
    made = Laptop(tmp_path.resolve())
    yield made
    made.close()


@pytest.fixture(scope="session")
def target_env(tmp_path_factory):
    if sys.platform == "win32":
        pytest.skip("a target needs Linux or macOS")
    return {"PATH": str(system_bin(tmp_path_factory.mktemp("target"))), "CHISEL_SEARCH": "path", **OFFLINE}


@pytest.fixture(scope="session")
def needs_torch():
    if sys.platform == "win32":
        pytest.skip("a target needs Linux or macOS")
    if importlib.util.find_spec("torch") is None:
        assert not os.environ.get("NEEDS_TORCH"), "PyTorch is not installed"
        pytest.skip("needs PyTorch; its CPU build will do")


@pytest.fixture(scope="session")
def harness(needs_torch):
    started = Harness()
    yield started
    started.close()


@pytest.fixture
def bencher(laptop, needs_torch):
    """A laptop for `bench`. Its target is the same machine, and uses the tests' own Python with its PyTorch."""
    laptop.name, laptop.host["python"] = "local", sys.executable
    laptop.env["OMP_NUM_THREADS"] = "1"
    return laptop


@pytest.fixture
def local(laptop, target_env):
    """A laptop whose target is the same machine."""
    laptop.use_local(target_env)
    return laptop


@pytest.fixture(scope="session")
def start_sshd(tmp_path_factory):
    if sys.platform != "linux" or not (find_sshd() and shutil.which("ssh")):
        pytest.skip("needs OpenSSH's sshd and ssh on Linux")
    servers = []

    def start(env, *settings):
        servers.append(Sshd(tmp_path_factory.mktemp("sshd"), {**OFFLINE, **env}, *settings))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture(scope="session")
def sshd(start_sshd, target_env):
    return start_sshd(target_env, "RekeyLimit=16M")


@pytest.fixture(scope="session")
def in_process_server(tmp_path_factory, target_env):
    server = InProcessServer(tmp_path_factory.mktemp("server"), target_env)
    yield server
    server.stop()


@pytest.fixture(params=["openssh-sshd", "paramiko-sshd", "paramiko-in_process_server"])
def server(request, laptop):
    """Each kind of link, with `laptop` set up to reach `lab` through it."""
    link, name = request.param.split("-")
    found = request.getfixturevalue(name)
    laptop.use_ssh(found.client_config("lab"), link)
    laptop.reconfigure = lambda **options: laptop.use_ssh(found.client_config("lab", **options), link)
    return found


@pytest.fixture
def cloud(tmp_path, request):
    """DigitalOcean's API on loopback. Where this machine cannot play a droplet, they never boot."""
    can_boot = sys.platform == "linux"
    with Cloud(tmp_path.resolve() / "cloud", request.getfixturevalue("target_env") if can_boot else None) as made:
        yield made


@pytest.fixture
def customer(cloud, tmp_path):
    """A laptop with a token for `cloud`."""
    with Customer(tmp_path.resolve() / "laptop", cloud) as made:
        yield made


@pytest.fixture
def renter(customer):
    """A laptop with a token for `cloud`, for tests whose droplets have to boot."""
    if sys.platform != "linux":
        pytest.skip("the simulator's droplets need Linux")
    return customer


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    made = Browser(tmp_path_factory.mktemp("chromium"))
    yield made
    made.driver.quit()


@pytest.fixture
def browser(chromium):
    yield chromium
    assert chromium.console() == []


@pytest.fixture(scope="session", autouse=True)
def interruptible():
    """Started with `&`, the suite would pass on an ignored SIGINT, and the tests of Ctrl-C would hang."""
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
