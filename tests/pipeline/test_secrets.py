from pathlib import Path

from chisel.report import html
from chisel.store import runs


def test_a_failing_program_s_values_reach_neither_run_json_nor_the_page(local):
    command = 'echo "ValueError: bad $TOK $(echo ambient | tr a-z A-Z)" >&2; exit 1'
    directory = Path(local.json("run", "-e", "TOK=hunter2secret", command, expect=1)["directory"])
    run = runs.load(directory)
    assert run.error.message == "The program exited with code 1. ValueError: bad $TOK AMBIENT"
    assert "hunter2" not in (directory / "run.json").read_text()
    assert "AMBIENT" not in html.render(run)


def test_nor_do_they_when_the_run_is_collected_later_and_no_file_but_a_log_holds_them(local):
    local.chisel("run", "--detach", "-e", "TOK=hunter2secret", "echo bad $TOK >&2; exit 1")
    assert local.json("attach", expect=1)["error"]["message"] == "The program exited with code 1. bad $TOK"
    files = [path for path in local.folder.rglob("*") if path.is_file()]
    assert [path.name for path in files if b"hunter2" in path.read_bytes()] == ["stderr.log"]


def test_nor_from_a_detached_set_up(local):
    local.write({"chisel.yaml": "setup: echo refused $TOK; exit 3"})
    local.chisel("run", "--detach", "-e", "TOK=hunter2secret", "true")
    assert local.json("attach", expect=1)["error"]["message"].endswith("code 3. refused $TOK")


def test_a_warning_masks_the_name_of_a_file_and_none_of_its_own_words(local):
    variables = ("-e", "TOK=hunter2secret", "-e", "MODE=pull", "-e", "SOURCE=file")
    run = local.json("run", *variables, "--pull", "*.pt", "ln -s nowhere $TOK.pt")
    assert run["warnings"] == [
        "--pull skipped $TOK.pt (a broken link: No such file or directory).",
        "--pull *.pt matched no file.",
    ]
