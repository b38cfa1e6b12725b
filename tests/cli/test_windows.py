"""The client on Windows Python, under Wine."""

import re
import signal
from pathlib import Path

import httpx
import pytest

from support import NVIDIA, wait_for, wait_until, write
from support.laptop import NVIDIA_TOOLS, finish, install_standins, read_until
from support.wine import WindowsLaptop, windows_path

pytestmark = [pytest.mark.slow, pytest.mark.rig, pytest.mark.timeout(300)]

KERNEL = "// größe\r\nint main() { return 0; }\r\n"


@pytest.fixture
def windows(tmp_path, cloud):
    with WindowsLaptop(tmp_path.resolve(), cloud) as made:
        assert finish(made.python("-c", "import locale; print(locale.getencoding())")).stdout.strip() == "cp1252"
        yield made


def folder_of(run):
    return Path(run["directory"].removeprefix("Z:").replace("\\", "/"))


def test_reports_are_read_and_shown(windows):
    assert "transpose" in windows.chisel("demo").stdout
    windows.write({"mes données/profil é.sqlite": (NVIDIA / "matmul.sqlite").read_bytes()})
    run = windows.json("analyze", "mes données\\profil é.sqlite")
    assert run["kernels"][0]["name"].startswith("matmul")
    assert "matmul" in (folder_of(run) / "report.html").read_text(encoding="utf-8")

    dashboard = windows.start("dashboard", "--port", "0", "--json")
    url = re.search(r'http://[^"]+', read_until(dashboard.stdout, "http://"))[0]
    assert run["run_id"] in httpx.get(url, follow_redirects=True).text
    dashboard.send_signal(signal.SIGINT)
    assert dashboard.wait() in (0, 130)


def test_runs_on_an_ssh_host(windows, sshd, tmp_path):
    tools, remote = tmp_path / "tools", tmp_path / "remote"
    install_standins(tools, NVIDIA_TOOLS, log=tmp_path / "calls")
    keys = {"IdentityFile": sshd.user_key, "UserKnownHostsFile": sshd.folder / "known_hosts"}
    config = sshd.client_config("lab", **{name: windows_path(path) for name, path in keys.items()})
    write(windows.folder, {"ssh_config": config.replace("\n", "\r\n")})
    windows.env["CHISEL_SSH_CONFIG"] = str(windows.folder / "ssh_config")
    windows.set("hosts", lab={"remote_dir": str(remote), "path": [str(tools)]})
    windows.set("defaults", host="lab")

    script = "print('naïve 日本')\r\nopen('résultat 1.txt', 'w').write('done')\r\n"
    windows.write({"mon code/é.py": script, "mon code/k.cu": KERNEL})
    run = windows.json("run", "-f", "mon code\\é.py", "--pull", "*.txt")
    assert (folder_of(run) / "stdout.log").read_text(encoding="utf-8") == "naïve 日本\n"
    assert [path.read_text() for path in folder_of(run).rglob("résultat 1.txt")] == ["done"]
    assert "matmul_naive" in windows.chisel("profile", "-f", "mon code\\k.cu").stdout

    detached = windows.json("run", "--detach", f"{wait_for(tmp_path / 'go')}; echo later")
    (tmp_path / "go").touch()
    assert windows.chisel("attach", detached["run_id"]).stdout == "later\n"

    running = windows.start("run", f"trap 'touch {tmp_path / 'stopped'}; exit' INT TERM; echo began; sleep 600 & wait")
    read_until(running.stdout, "began")
    running.send_signal(signal.SIGINT)
    finish(running, 130)
    assert (tmp_path / "stopped").exists()


def test_a_droplet_is_rented_and_the_scheduler_destroys_it(windows, cloud):
    windows.set(token=None, poll_seconds=0.5)
    windows.write({"k.cu": KERNEL})
    windows.chisel("configure", "-t", cloud.tokens["main"])
    assert "matmul_naive" in windows.chisel("profile", "-f", "k.cu").stdout
    droplet = cloud.only()
    assert windows.json("status")["droplets"][0]["name"] == droplet.name

    droplet.machine.break_watchdog()
    cloud.faults.clock_ahead_s = droplet.deadline - cloud.now() + 600
    wait_until(lambda: droplet.gone_at and not windows.records(), seconds=120)
    assert droplet.deleted_with != "chisel-watchdog"
