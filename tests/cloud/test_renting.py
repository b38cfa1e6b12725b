"""From a token to a profile, and back to no droplet."""

import json
import re
import signal

import pytest

from simulator import LOST_REPLY
from support import wait_for, wait_until
from support.laptop import finish, read_until

CREATE = "POST /v2/droplets$"
KERNEL = "int main() { return 0; }\n"


def test_a_droplet_appears_is_reused_and_deletes_itself_with_the_lid_shut(renter, cloud):
    renter.set(token=None)
    renter.write({"kernel.cu": KERNEL})
    renter.chisel("configure", "-t", cloud.tokens["main"])
    first = renter.chisel("profile", "-f", "kernel.cu")
    droplet = cloud.only()
    assert first.stderr.index("$4.41 an hour") < first.stderr.index(droplet.name)
    assert "matmul_naive" in first.stdout
    said_usd = float(re.search(rf"{droplet.name} has cost \$(\S+) so far", first.stderr)[1])
    assert 0.07 <= said_usd <= round(droplet.bill_usd(), 2)  # the minimum is one minute
    assert droplet.order["monitoring"] is False
    assert (droplet.size, droplet.order["image"]) == ("gpu-h100x1-80gb", "gpu-h100x1-base")

    before_usd, second = droplet.bill_usd(), renter.json("profile", "-f", "kernel.cu")
    assert (second["host"], second["droplet"]["id"]) == (droplet.name, droplet.id)
    assert 0 < second["droplet"]["run_cost_usd"] < second["droplet"]["droplet_cost_usd"]
    assert before_usd - 0.005 < second["droplet"]["droplet_cost_usd"] < droplet.bill_usd() + 0.005

    renter.shut_lid()
    droplet.await_idle_end()
    assert "deleting (idle)" in (droplet.machine.root / "journal").read_text()
    assert cloud.requests("/actions$") == []  # it was deleted, and never powered off

    assert renter.json("run", "true")["droplet"]["id"] != droplet.id
    assert len(cloud.live()) == len(renter.records()) == 1


def test_a_warm_run_needs_no_api(renter, cloud):
    renter.chisel("up")
    renter.env["CHISEL_DO_TOKEN"] = cloud.tokens["second"]  # tells this command's requests from the watchdog's
    renter.shut_lid()
    with renter.scheduler_held_back():
        assert renter.out("echo hello") == "hello\n"
    assert [exchange[0] for exchange in cloud.exchanges if exchange[1] == "second"] == []


@pytest.mark.parametrize("link", ["openssh", "paramiko"])
def test_the_login_gate_is_waited_out(renter, cloud, link):
    renter.env["CHISEL_SSH"] = link
    cloud.faults.login_gate_s = 3600
    process = renter.start("run", "echo through")
    read_until(process.stderr, "keeps logins out")
    cloud.only().machine.open_gate()
    assert finish(process).stdout == "through\n"


@pytest.mark.parametrize("link", ["openssh", "paramiko"])
def test_a_machine_without_the_pinned_key_gets_no_token_and_is_destroyed(renter, cloud, link):
    renter.env["CHISEL_SSH"] = link
    cloud.customise = lambda machine: machine.user_data.pop("ssh_keys")
    lax = renter.folder / "lax"
    lax.write_text(f"StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nInclude {cloud.ssh_config}\n")
    renter.env["CHISEL_SSH_CONFIG"] = str(lax)
    with renter.scheduler_held_back():
        process = renter.start("run", "true")
        wait_until(lambda: cloud.made() and cloud.only().machine and (cloud.only().machine.root / "run/port").exists())
        listings = len(cloud.requests("type=gpus"))  # one follows every five tries to log in
        wait_until(lambda: len(cloud.requests("type=gpus")) > listings + 1)
        cloud.only().age_to(16 * 60)
        assert "host key" in finish(process, 3).stderr
    assert not (cloud.only().machine.state / "token").exists()
    assert cloud.live() == []


def test_two_commands_at_once_make_one_droplet(renter, cloud):
    started = [
        renter.start("run", "--gpu-type", name, "echo ran") for name in ("h100", "NVIDIA-H100", "gpu-h100x1-80gb")
    ]
    assert [finish(process).stdout for process in started] == ["ran\n"] * 3
    assert len(cloud.made()) == 1


@pytest.mark.parametrize(
    ("arguments", "size", "image"),
    [
        (["-f", "k.hip"], "gpu-mi300x1-192gb", "gpu-amd-base"),
        (["--rocprofv3", "true"], "gpu-mi300x1-192gb", "gpu-amd-base"),
        (["--gpu-type", "nvidia-l40s", "true"], "gpu-l40sx1-48gb", "gpu-h100x1-base"),
        (["--gpu-type", "h100x8", "true"], "gpu-h100x8-640gb", "gpu-h100x8-base"),
        (["--gpu-type", "mi325x", "true"], "gpu-mi325x1-256gb", "gpu-amd-base"),
    ],
)
def test_the_size_and_image_follow_from_the_request(customer, cloud, arguments, size, image):
    customer.write({"k.hip": KERNEL})
    cloud.faults.gpu_limit = 0
    customer.chisel("profile", *arguments, expect=3)
    (order,) = [exchange[2] for exchange in cloud.exchanges if exchange[0] == "POST /v2/droplets"]
    assert (order["size"], order["image"]) == (size, image)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["-f", "absent.cu"], "no file or folder"),
        (["-f", "mac", "./mac"], "macOS program"),
        (["-f", "windows.exe"], "Windows program"),
        (["-f", "k.hip", "--gpu-type", "h100"], "is for AMD GPUs"),
        (["-f", "k.cu", "--rocprofv3"], "rocprofv3 profiles AMD GPUs"),
        (["--nsys", "--gpu-type", "amd-mi300x", "true"], "nsys profiles NVIDIA GPUs"),
        (["--nsys", "--rocprofv3", "true"], "rocprofv3 profiles AMD GPUs"),
        (["--nsys='", "true"], "nsys"),
        (["-f", "k.cu", "-o", "k.cu/results"], "Cannot write results"),
        (["-f", "k.cu", "--max-cost", "nan"], "is out of range"),
    ],
)
def test_what_is_wrong_on_the_laptop_is_found_before_any_request(customer, cloud, arguments, said):
    customer.write({"k.cu": KERNEL, "k.hip": KERNEL, "mac": b"\xcf\xfa\xed\xfe", "windows.exe": b"MZ\x90\x00"})
    assert said in customer.json("profile", *arguments, expect=2)["error"]["message"]
    assert cloud.requests() == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prepare", "arguments", "said"),
    [
        (lambda cloud: None, ["--gpu-type", "b900"], "h100, h100x8, h200, l40s"),
        (lambda cloud: None, ["--max-cost", "0.05"], "$0.0735"),
        (lambda cloud: None, ["--gpu-type", "h100,l40s"], "names both"),
        (lambda cloud: None, ["--", "kernal.cu"], "not among the files"),
        (lambda cloud: None, ["--", "python", "unsent.py"], "not among the files"),
        (lambda cloud: cloud.revoked.add("main"), [], "expired or revoked"),
        (lambda cloud: cloud.revoked.add("cleanup"), [], "could not delete itself"),
        (lambda cloud: cloud.scopes.update(cleanup={"droplet:read"}), [], "droplet:delete"),
        (
            lambda cloud: cloud.scopes.update(main={"sizes:read", "droplet:read", "ssh_key:read"}),
            [],
            "droplet:delete",
        ),
    ],
)
def test_nothing_is_made_that_could_not_be_used_or_deleted(customer, cloud, prepare, arguments, said):
    customer.use_cleanup_token()
    prepare(cloud)
    assert said in customer.chisel("run", *arguments, "true", expect=2).stderr
    assert cloud.requests("POST") == []


def test_a_dry_run_gives_the_live_price_and_makes_nothing(customer, cloud):
    cloud.prices["gpu-mi300x1-192gb"] = 1.99
    customer.write({"k.hip": KERNEL})
    plan = customer.json("profile", "-f", "k.hip", "--dry-run")
    assert (plan["host"], plan["price_per_hour_usd"]) == ("gpu-mi300x1-192gb", 1.99)
    assert "$1.99 an hour" in customer.chisel("profile", "-f", "k.hip", "--dry-run").stdout
    assert cloud.requests("POST|DELETE") == []


def test_gpus_lists_every_page_with_live_prices(customer, cloud):
    cloud.faults.page_size = 3
    cloud.fail("page=2", 429)
    listed = {gpu["gpu_type"]: gpu for gpu in customer.json("gpus")["gpus"]}
    assert len(listed) == 10
    assert (listed["h100"]["price_per_hour_usd"], listed["h100"]["regions"]) == (4.41, ["nyc2", "tor1", "ams3"])
    assert (listed["mi300x8"]["vram_gb"], listed["mi300x"]["vendor"]) == (1536, "amd")
    cloud.faults.empty_regions = True
    assert "$4.41  none listed" in customer.chisel("gpus").stdout


def test_regions_are_tried_in_turn_even_if_none_is_listed(renter, cloud):
    cloud.faults.empty_regions, cloud.faults.key_delay_s = True, 1
    cloud.stock["gpu-h100x1-80gb"] = ("fra1",)
    assert renter.json("run", "true")["droplet"]["region"] == "fra1"
    assert "sfo1" not in json.dumps([exchange[2] for exchange in cloud.exchanges])  # it is closed


def test_quota_is_told_from_stock(customer, cloud):
    cloud.faults.gpu_limit = 0
    error = customer.json("run", "true", expect=3)["error"]
    assert "quota" in error["message"] and "GPU limit of zero" in error["hint"]
    assert len(cloud.requests(CREATE)) == 1

    cloud.faults.gpu_limit, cloud.stock["gpu-h100x1-80gb"] = 1, ()
    assert "in stock in nyc2, tor1, ams3, atl1" in customer.json("run", "true", expect=3)["error"]["message"]
    customer.set(regions=["tor1"])
    assert "in stock in tor1." in customer.json("run", "true", expect=3)["error"]["message"]

    customer.set(regions=["TOR1"])
    assert "no open region" in customer.chisel("run", "true", expect=2).stderr
    customer.set(regions=None)

    cloud.fail(CREATE, 422, message="Your account needs a payment method.")
    assert "Your account needs a payment method." in customer.json("run", "true", expect=3)["error"]["message"]
    assert customer.records() == []


@pytest.mark.parametrize("answer", [LOST_REPLY, 500])
def test_a_create_whose_answer_is_lost_is_looked_for_and_never_repeated(renter, cloud, answer):
    cloud.fail(CREATE, answer, takes_effect=True)
    cloud.faults.early_404_s, cloud.faults.tag_listing_omits_gpus = 1.5, True
    assert renter.out("echo found") == "found\n"
    assert len(cloud.requests(CREATE)) == 1


def test_a_droplet_that_shows_up_after_the_search_is_destroyed_by_the_scheduler(renter, cloud):
    cloud.fail(CREATE, 500, takes_effect=True)
    cloud.faults.early_404_s = 3600
    assert "No droplet has appeared" in renter.chisel("run", "true", expect=3).stderr
    cloud.only().show_up()
    wait_until(lambda: cloud.only().gone_at and not renter.records() and not renter.schedulers())
    assert len(cloud.requests(CREATE)) == 1


def test_a_failed_listing_makes_no_droplet(customer, cloud):
    cloud.fail("GET /v2/droplets", 500, times=99)
    customer.chisel("run", "true", expect=3)
    assert cloud.requests(CREATE) == []


def test_a_failed_placement_moves_on_to_the_next_region(renter, cloud):
    cloud.faults.failed_placements, cloud.faults.early_404_s = 1, 1
    assert renter.json("run", "true")["droplet"]["region"] == "tor1"
    assert len(cloud.live()) == len(renter.records()) == 1


# The stage at which a boot waits, and for how many minutes.
STUCK_AT = {
    "waiting for SSH": ("waiting for SSH", 15),
    "watchdog to start": ("watchdog to start", 2),
    "no driver is loaded": ("the GPU's driver", 2),
    "same team": ("trying its token", 2),
}


def break_driver(machine):
    (machine.bin / "nvidia-smi").write_text("#!/bin/sh\necho 'no driver is loaded'; exit 9\n")


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (lambda cloud: setattr(cloud.faults, "never_boots", True), "waiting for SSH"),
        (lambda cloud: setattr(cloud.faults, "ignores_user_data", True), "has no watchdog"),
        (lambda cloud: setattr(cloud, "customise", lambda machine: machine.break_watchdog()), "watchdog to start"),
        (lambda cloud: setattr(cloud, "customise", break_driver), "no driver is loaded"),
        (lambda cloud: cloud.teams.update(cleanup="Strangers"), "same team"),
        (lambda cloud: cloud.fail(CREATE, then=lambda: cloud.revoked.add("cleanup")), "refuses the cleanup token"),
    ],
)
def test_a_droplet_whose_set_up_fails_is_destroyed(renter, cloud, fault, said):
    renter.use_cleanup_token()
    fault(cloud)
    process = renter.start("run", "--json", "true")
    if stuck := STUCK_AT.get(said):
        read_until(process.stderr, stuck[0])
        cloud.faults.clock_ahead_s += 60 * stuck[1]
    message = finish(process, 3).json["error"]["message"]
    assert said in message and "It is destroyed" in message
    assert cloud.live() == renter.records() == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_boot_is_destroyed_before_the_command_ends(renter, cloud, number):
    cloud.faults.never_boots = True
    process = renter.start("run", "true")
    wait_until(lambda: cloud.requests(r"GET /v2/droplets/5"))
    process.send_signal(number)
    assert "is destroyed" in finish(process, 130).stderr
    assert cloud.live() == []


def test_the_next_command_takes_up_a_droplet_whose_maker_was_killed(renter, cloud):
    with renter.scheduler_held_back():
        cloud.fail(CREATE, then=lambda: process.kill())  # noqa: PLW0108
        process = renter.start("run", "true")
        finish(process, -signal.SIGKILL)
        assert "Resuming" in renter.chisel("run", "true").stderr
    assert len(cloud.made()) == 1


def test_a_droplet_that_was_deleted_by_hand_is_replaced(renter, cloud):
    with renter.scheduler_held_back():
        renter.chisel("run", "true")
        cloud.only().accept_delete("panel")
        wait_until(lambda: not cloud.live())
        assert renter.out("echo again") == "again\n"
    assert len(cloud.live()) == len(renter.records()) == 1


def test_the_main_token_goes_over_ssh_to_a_private_file_and_nowhere_else(renter, cloud):
    token = renter.env["CHISEL_DO_TOKEN"] = cloud.tokens["main"]
    result = renter.chisel("run", "env")
    machine = cloud.only().machine
    assert "Keeping this laptop awake" in result.stderr
    assert (renter.folder / "awake.log").read_text() == "begin\nend\n"
    assert token not in result.text + cloud.only().order["user_data"]
    holders = {
        path for path in renter.folder.parent.rglob("*") if path.is_file() and token.encode() in path.read_bytes()
    }
    assert holders == {renter.config, machine.state / "token", machine.root / "run/chisel/token"}
    assert {path.stat().st_mode & 0o777 for path in holders - {renter.config}} == {0o600}


def test_rerun_asks_for_the_same_kind_of_gpu_after_the_droplet_is_gone(renter, cloud):
    renter.chisel("run", "--gpu-type", "l40s", "--down", "true")
    assert renter.json("rerun")["droplet"]["size"] == "gpu-l40sx1-48gb"
    assert (len(cloud.made()), cloud.live()) == (2, [])


def test_ctrl_c_stops_the_job_and_keeps_the_droplet(renter, cloud, tmp_path):
    process = renter.start("run", f"touch {tmp_path}/began; {wait_for(tmp_path / 'never')}")
    wait_until((tmp_path / "began").exists)
    process.send_signal(signal.SIGINT)
    assert "so far" in finish(process, 130).stderr
    assert renter.json("status")["droplets"][0]["state"] == "idle"


def test_ctrl_c_in_an_idle_watch_names_the_droplet_that_is_still_billing(renter, cloud):
    renter.write({"kernel.cu": KERNEL})
    process = renter.start("profile", "-f", "kernel.cu", "--watch")
    assert any("Waiting for a save" in line for line in process.stderr)
    process.send_signal(signal.SIGINT)
    assert f"still billing: {cloud.only().name}. `chisel down`" in finish(process, 130).stderr


def test_down_during_a_placement_does_not_make_the_waiting_command_rent_another(customer, cloud):
    cloud.faults.never_boots = True
    cloud.fail("GET /v2/droplets/5", 404, then=lambda: customer.chisel("down"))
    finish(customer.start("run", "true"), 3)
    assert (len(cloud.made()), cloud.live()) == (1, [])
