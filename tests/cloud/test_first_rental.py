"""What a real cloud and a real image may do differently, and what is left to read when a set-up fails."""

import shutil
from types import SimpleNamespace
from unittest import mock

import pytest

from chisel import disk
from chisel.cloud import gpu_types, install_tools
from chisel_agent import watchdog_client
from simulator import catalogue
from support import wait_until, write
from support.laptop import executable, finish, read_until
from support.wiretap import Wiretap

LEASE = "chisel_lease_" + "0a" * 24
CREATE = "POST /v2/droplets$"


@pytest.mark.parametrize("status", ["error", "running"])
def test_a_boot_with_our_key_the_watchdog_and_a_gpu_is_good_whatever_cloud_init_says(renter, cloud, status):
    cloud.customise = lambda machine: executable(machine.bin / "cloud-init", f"echo 'status: {status}'; exit 1")
    assert renter.out("echo ran") == "ran\n"
    assert cloud.only().order["with_droplet_agent"] is False


def test_a_key_file_that_openssh_refuses_costs_nothing(customer, cloud):
    executable(customer.bin / "ssh-keygen", "echo 'Load key \"key\": bad permissions' >&2; exit 255")
    assert "Nothing was rented" in customer.chisel("run", "true", expect=2).stderr
    assert cloud.requests(CREATE) == []


@pytest.mark.skipif(not shutil.which("ssh"), reason="needs OpenSSH's ssh")
def test_a_key_file_that_ssh_refuses_during_the_boot_ends_it_at_once(renter, cloud):
    cloud.customise = lambda _: (renter.state / "id_ed25519").write_text("not a key\n")
    assert "will not use the key file" in renter.json("run", "true", expect=3)["error"]["message"]
    assert cloud.live() == []


@pytest.mark.parametrize("link", ["openssh", "paramiko"])
def test_a_droplet_that_refuses_our_key_is_given_seconds(renter, cloud, link):
    renter.env["CHISEL_SSH"] = link
    cloud.customise = lambda machine: setattr(machine.droplet, "public_keys", ["# none"])
    process = renter.start("run", "true")

    def has_ended():
        cloud.faults.clock_ahead_s += 2 * bool(cloud.made() and cloud.only().machine and cloud.only().machine.server)
        return process.poll() is not None

    wait_until(has_ended, pause_s=0.3)
    assert "refuses chisel's key" in finish(process, 3).stderr
    assert cloud.live() == []


def fail_a_boot(renter, cloud):
    def customise(machine):
        executable(machine.bin / "nvidia-smi", "echo 'no driver is loaded'; exit 9")
        leak = f"the driver's build failed\n{machine.droplet.order['user_data']}\n{cloud.tokens['main']}\n{LEASE}"
        write(machine.root, {"var/log/cloud-init-output.log": leak, "var/log/apt/term.log": "Setting up a driver\n"})

    cloud.customise = customise
    renter.use_cleanup_token()
    process = renter.start("run", "--json", "true")
    read_until(process.stderr, "the GPU's driver")
    cloud.faults.clock_ahead_s += 120
    hint = finish(process, 3).json["error"]["hint"]
    folder = renter.state / "failed-boots" / cloud.only().name
    assert (str(folder) in hint, cloud.live()) == (True, [])
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_a_failed_boot_leaves_its_logs_and_the_apis_answers_without_secrets(renter, cloud):
    files = fail_a_boot(renter, cloud)
    saved = "".join(files.values())
    assert "the driver's build failed" in saved and "Setting up a driver" in saved
    assert "no driver is loaded" in files["error.txt"] and "POST" in files["api.log"]
    assert not any(secret in saved for secret in (*cloud.tokens.values(), "PRIVATE KEY", LEASE))


@pytest.mark.parametrize("message", ["sending boot_logs", "receiving boot_logs"])
def test_logs_that_cannot_be_had_do_not_keep_the_droplet_alive(renter, cloud, message):
    with Wiretap(renter) as tap:
        tap.on_message = lambda name: "cut before" if name == message else None
        assert fail_a_boot(renter, cloud).keys() == {"error.txt", "droplet.json", "api.log", "logs-missing.txt"}


def test_a_refusal_in_new_words_leads_to_the_next_region(renter, cloud):
    cloud.fail(CREATE, 422, message="Try again elsewhere.")
    assert renter.json("run", "true")["droplet"]["region"] == "tor1"


def test_a_missing_image_is_not_called_a_lack_of_stock(customer, cloud):
    cloud.faults.regions_without_image = ("nyc2", "tor1", "ams3")
    assert "cannot start the image gpu-h100x1-base" in customer.json("run", "true", expect=3)["error"]["message"]


def test_another_size_of_the_same_gpu_is_tried_but_never_a_contracted_one(renter, cloud, monkeypatch):
    for slug, price in (("gpu-h100x1-80gb-contracted", 1.0), ("gpu-h100x1-94gb", 5.0)):
        monkeypatch.setitem(catalogue.SIZES, slug, (price, "nvidia_h100", 1, 80, ("nyc2",)))
        cloud.prices[slug], cloud.stock[slug] = price, ("nyc2",)
        assert gpu_types.matches("h100", slug)
    cloud.stock["gpu-h100x1-80gb"] = ()
    assert "$5.00 an hour" in renter.chisel("run", "true").stderr
    assert cloud.only().size == "gpu-h100x1-94gb"


def test_the_check_that_a_token_may_delete_can_be_turned_off(renter, cloud):
    cloud.fail("DELETE /v2/droplets/1$", 403, times=99)
    assert "check_delete" in renter.chisel("run", "true", expect=2).stderr
    renter.set(check_delete=False)
    assert renter.out("echo ran") == "ran\n"


def test_an_upload_ahead_of_its_run_falls_under_that_runs_cap(tmp_path, monkeypatch):
    pytest.importorskip("fcntl")
    monkeypatch.setenv("CHISEL_SYSROOT", str(tmp_path))
    write(tmp_path, {"var/lib/chisel/settings": "{}"})
    watchdog_client.here(str(tmp_path)).transferring("upload", install_tools.job_id_for("a-run"))
    assert [path.name for path in tmp_path.glob("run/chisel/upload-*")] == ["upload-a-run"]


@pytest.mark.parametrize(("system", "mode"), [("nt", 0o777), ("posix", 0o700)])
def test_on_windows_the_keys_folder_inherits_its_access_list(monkeypatch, system, mode):
    """There, Python turns the mode 0o700 into an entry for which OpenSSH refuses the key."""
    folder = mock.Mock()
    monkeypatch.setattr(disk, "os", SimpleNamespace(name=system))
    disk.make_private_folder(folder)
    assert folder.mkdir.call_args.kwargs["mode"] == mode
