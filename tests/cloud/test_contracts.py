"""The simulator and chisel against others' word: the OpenAPI document, another client, cloud-init and systemd."""

import functools
import json
import re
import shutil
import subprocess
import sys

import digitalocean
import jsonschema
import pytest
import yaml

from chisel.cloud import ssh_keys, user_data
from support import ROOT, shared_sample, wait_until


@functools.cache
def specification():
    def relax(value):
        if isinstance(value, list):
            return list(map(relax, value))
        if not isinstance(value, dict):
            return value
        # Its list of regions lacks the newest ones.
        schema = {key: relax(inner) for key, inner in value.items() if not (key == "enum" and "nyc1" in inner)}
        return {"anyOf": [schema, {"type": "null"}]} if schema.get("nullable") is True else schema

    return relax(json.loads(shared_sample("digitalocean/digitalocean-subset.openapi.json").read_text(encoding="utf-8")))


def check_exchange(line, request, status, answer):
    """Returns the operation that it was."""
    method, target = line.split()
    path, _, query = target.partition("?")
    templates = [name for name in specification()["paths"] if re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", name), path)]
    operation = specification()["paths"][templates[0]][method.lower()]
    assert set(re.findall(r"(\w+)=", query)) <= {parameter["name"] for parameter in operation.get("parameters", [])}
    if request is not None:
        jsonschema.Draft4Validator(operation["requestBody"]["content"]["application/json"]["schema"]).validate(request)
    assert status >= 400 or str(status) in operation["responses"]
    content = operation["responses"].get(str(status), operation["responses"]["default"]).get("content")
    assert (content is None) == (answer is None)
    if content:
        jsonschema.Draft4Validator(content["application/json"]["schema"]).validate(answer)
    return f"{method} {templates[0]}"


def test_all_that_chisel_and_the_simulator_say_fits_the_openapi_document(renter, cloud):
    specification()
    cloud.faults.page_size, cloud.faults.locked_deletes, cloud.faults.failed_placements = 4, 1, 1
    cloud.stock["gpu-h100x1-80gb"] = ("tor1", "ams3")
    cloud.fail("regions", 429)
    cloud.fail("sizes", 500)
    renter.use_cleanup_token()
    for command in (["up"], ["up", "--hours", "9"], ["status"], ["down"]):
        renter.chisel(*command)
    operations = {check_exchange(line, request, *answer) for line, _, request, *answer in cloud.exchanges}
    assert len(operations) == 13  # every route but the power actions, which chisel never uses
    assert {exchange[3] for exchange in cloud.exchanges} == {200, 201, 202, 204, 403, 404, 422, 429, 500}
    with pytest.raises(jsonschema.ValidationError):
        check_exchange("GET /v2/droplets/1", None, 200, {"droplet": {"id": 1}})


def test_python_digitalocean_can_use_the_simulator(cloud, monkeypatch):
    monkeypatch.setenv("DIGITALOCEAN_END_POINT", f"{cloud.url}/v2/")
    cloud.faults.page_size, cloud.faults.never_boots, token = 3, True, cloud.tokens["main"]
    manager = digitalocean.Manager(token=token)
    assert manager.get_account().droplet_limit == 25
    assert {size.slug: size.price_hourly for size in manager.get_all_sizes()} == cloud.prices
    assert "tor1" in [region.slug for region in manager.get_all_regions()]
    key = digitalocean.SSHKey(token=token, name="key", public_key=ssh_keys.generate()[1])
    key.create()
    order = {
        "name": "one",
        "size_slug": "gpu-l40sx1-48gb",
        "image": "gpu-h100x1-base",
        "ssh_keys": [key.id],
        "tags": ["t"],
    }
    with pytest.raises(digitalocean.DataReadError, match="not available in this region"):
        digitalocean.Droplet(token=token, region="nyc2", **order).create()
    droplet = digitalocean.Droplet(token=token, region="tor1", **order)
    droplet.create()
    wait_until(lambda: droplet.load().status == "active")
    assert droplet.ip_address == cloud.only().address
    assert manager.get_action(droplet.action_ids[0]).status == "completed"
    assert manager.get_all_droplets() == []  # the plain listing omits GPUs
    assert [found.id for found in manager.get_all_droplets(tag_name="t")] == [droplet.id]

    droplet.power_off()
    cloud.faults.clock_ahead_s = 3600
    assert (droplet.load().status, cloud.only().bill_usd()) == ("off", pytest.approx(1.57, abs=0.02))
    droplet.destroy()
    wait_until(lambda: not cloud.live())
    with pytest.raises(digitalocean.NotFoundError):
        droplet.load()


def rendered():
    return user_data.render("0123456789ab", ssh_keys.generate(), {"settings": {}, "token": "t"})


# Only its validator is called: the `cloud-init` command may look for a datasource on the network.
_VALIDATE = """
import os, sys, yaml, jsonschema
sys.path.insert(0, os.environ.get("CLOUD_INIT_ROOT", "") + "/usr/lib/python3/dist-packages")
from cloudinit.config import schema
schema.validate_cloudconfig_schema(yaml.safe_load(sys.stdin), schema.get_schema(), strict=True)
"""


def test_user_data_passes_cloud_init_s_schema():
    def validate(text):
        return subprocess.run(["/usr/bin/python3", "-c", _VALIDATE], input=text, capture_output=True, text=True)

    if not shutil.which("/usr/bin/python3") or "ModuleNotFoundError" in validate("{}").stderr:
        pytest.skip("needs jsonschema and cloud-init, installed or unpacked in CLOUD_INIT_ROOT")
    text = rendered()
    assert (result := validate(text)).returncode == 0, result.stderr
    assert "SchemaValidationError" in validate(text.replace("ssh_deletekeys: true", "ssh_deletekeys: maybe")).stderr


def test_user_data_is_what_the_schema_does_not_check():
    text = rendered()
    assert text.startswith("#cloud-config\n") and text.isascii() and len(text) < 32 << 10
    assert yaml.safe_load(text).keys() == {"bootcmd", "ssh_deletekeys", "ssh_keys"}
    assert (ROOT / "remote_agent/chisel_agent/watchdog.py").read_text() in yaml.safe_load(text)["bootcmd"][0]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
@pytest.mark.parametrize(
    "unit",
    [
        "client/chisel/data/chisel-watchdog.service",
        "infra/reaper/chisel-cleanup.service",
        "infra/reaper/chisel-cleanup.timer",
    ],
)
def test_the_units_pass_systemd_analyze(unit, tmp_path):
    def verify(text):
        path = tmp_path / unit.rpartition("/")[2]
        path.write_text(re.sub(r"(?m)^ExecStart=\S+", f"ExecStart={sys.executable}", text))
        return subprocess.run(
            ["systemd-analyze", "verify", "--recursive-errors=no", path], capture_output=True, text=True
        )

    shutil.copy(ROOT / "infra/reaper/chisel-cleanup.service", tmp_path)
    text = (ROOT / unit).read_text()
    result = verify(text)
    if "unrecognized option" in result.stderr:
        pytest.skip("needs systemd 250 or later")
    assert (result.returncode, result.stderr) == (0, "")
    assert verify(text.replace("Description=", "Descriptoin=")).returncode != 0
