"""A program written against format 1 keeps working. Add to fixtures/format1/*.txt, and never take anything out."""

import pytest

import chisel
from chisel import cli
from chisel.model.status import EXIT_CODES
from chisel_broker import cli as broker_cli
from support import NVIDIA, interface
from support.agent import serving
from support.desk import Desk
from support.laptop import NVIDIA_TOOLS


def check(name, found, *, is_complete=True):
    wanted = interface.pinned(name)
    assert interface.lacking(wanted, found) == {}, "these were promised"
    assert not is_complete or interface.lacking(found, wanted) == {}, f"these are new: add them to {name}.txt"


@pytest.fixture
def desk(cloud, tmp_path):
    made = Desk(cloud, f"sqlite:///{tmp_path / 'broker.db'}")
    yield made
    made.close()


def test_commands_flags_and_exit_codes():
    found = interface.of_commands("chisel", cli.commands, cli._HIDDEN)
    found["exit codes"] = {f"{status}={code}" for status, code in EXIT_CODES.items()}
    check("commands", found | interface.of_commands("chisel-broker", broker_cli.commands))


def test_the_python_api():
    check("python", {name: interface.of_python(getattr(chisel, name)) for name in chisel.__all__})


def test_mcp_tools(laptop):
    with serving(laptop) as agent:
        tools = agent.portal.call(agent.client.list_tools).tools
    found = {}
    for tool in tools:
        found[f"{tool.name} takes"] = interface.of_schema(tool.input_schema, tool.input_schema)
        found[f"{tool.name} needs"] = set(tool.input_schema.get("required", ()))
        found[f"{tool.name} gives"] = interface.of_schema(tool.output_schema, tool.output_schema)
    check("mcp", found)


def test_the_brokers_routes(desk):
    document, found = desk.http.get("/openapi.json").json(), {}
    for path, methods in document["paths"].items():
        for method, route in methods.items():
            answers = [answer for status, answer in route["responses"].items() if status < "300"]
            for verb, bodies in (("takes", [route.get("requestBody", {})]), ("gives", answers)):
                schemas = [kind.get("schema", {}) for body in bodies for kind in body.get("content", {}).values()]
                names = {name for schema in schemas for name in interface.of_schema(schema, document)}
                found[f"{method.upper()} {path} {verb}"] = names
    check("routes", found)


def test_the_json_of_runs_and_reports(local):
    local.install(*NVIDIA_TOOLS)
    local.write({"kernel.cu": "int main() {}", "model.py": "def double(x):\n    return 2 * x\n"})
    local.chisel("profile", "-f", "kernel.cu")
    lines = [
        "run --dry-run true",
        "rerun",
        "diff",
        "show absent",
        "roofline",
        "roofline --gpu h100 --flops 1e9 --bytes 1e6",
        "new model.py:double",
    ]
    found = {line: interface.of_json(local.json(*line.split(), expect=2 * ("absent" in line))) for line in lines}
    found["history"] = set(local.json("history"))
    found["analyze"] = set(local.json("analyze", NVIDIA / "matmul.sqlite"))
    check("json", found, is_complete=False)


def test_the_json_of_machines_and_accounts(renter, cloud, desk):
    lines = ["gpus", "up", "status", "cleanup --dry-run", "down --yes"]
    found = {line: interface.of_json(renter.json(*line.split())) for line in lines}
    found["configure"] = interface.of_json(renter.json("configure", "-t", cloud.tokens["main"]))
    found["login"] = interface.of_json(renter.json("login", desk.user().token, "--url", desk.url))
    found["logout"] = interface.of_json(renter.json("logout"))
    check("json-cloud", found, is_complete=False)
