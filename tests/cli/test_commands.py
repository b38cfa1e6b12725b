"""Commands that need no target, and what the command line does with bad input."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from chisel import cli
from support import NVIDIA, write
from support.laptop import finish

TRACE = NVIDIA / "triton_softmax.sqlite"


def test_demo_shows_a_recording_and_says_so(laptop):
    result = laptop.chisel("demo")
    shown = ("recording", "Uncoalesced stores", "transpose.cu:11", "+  __shared__ float tile", "faster")
    shown += (
        "Attention is written out",
        "vit_attention.py:28  dots = ",
        "_softmax [16, 12, 1024, 1024]",
        "Step: 2.36x faster",
        "_softmax [16, 12, 1024, 1024]: 12 launches",
    )
    assert [words for words in shown if words not in result.stdout] == []


@pytest.mark.parametrize("name", cli.commands.list_commands(None))
def test_help_lists_each_option_once_and_in_a_users_words(name):
    shown = CliRunner().invoke(cli.commands, [name, "--help"]).output
    listed = re.findall(r"(?m)^  (?:-\w, )?(--[\w-]+)", shown.partition("\nOptions:")[2])
    options = [one for one in cli.commands.get_command(None, name).params if isinstance(one, click.Option)]
    assert len(listed) == len(set(listed)) == 1 + sum(not one.hidden for one in options)
    assert all(one.help[0] != "[" for one in options)
    assert not re.search("[<>]=|RANGE", shown)


def test_help_leaves_out_what_a_command_refuses():
    shown = {name: CliRunner().invoke(cli.commands, [name, "-h"]).output for name in ("run", "bench", "optimize")}
    assert [name for name, text in shown.items() if "--nodes" in text] == ["run"]
    assert [name for name, text in shown.items() if "--detach" in text] == ["run", "bench"]


def test_run_json_has_the_contracts_keys(laptop):
    run = laptop.json("analyze", TRACE, "-o", "elsewhere")
    assert run.keys() >= {
        "format",
        "run_id",
        "directory",
        "status",
        "exit_code",
        "gpu",
        "warnings",
        "findings",
        "kernels",
    }
    assert run["kernels"][0].keys() >= {"name", "launches", "total_ns", "median_ns", "findings"}
    assert (run["format"], run["exit_code"], "error" in run) == (1, None, False)
    assert Path(run["directory"]) == laptop.project / "elsewhere" / run["run_id"]
    assert {path.name for path in Path(run["directory"]).iterdir()} >= {
        "run.json",
        "stdout.log",
        "stderr.log",
        "report.html",
    }


def test_show_and_history_find_runs_also_after_a_move(laptop):
    first, second = laptop.json("analyze", TRACE), laptop.json("analyze", NVIDIA / "matmul.sqlite")
    (laptop.project / "chisel-results").rename(laptop.project / "moved")
    assert laptop.json("show", "-o", "moved")["run_id"] == second["run_id"]
    assert laptop.json("show", f"moved/{first['run_id']}")["directory"] == str(
        laptop.project / "moved" / first["run_id"]
    )
    assert [run["run_id"] for run in laptop.json("history", "-o", "moved")["runs"]] == [
        second["run_id"],
        first["run_id"],
    ]
    assert len(laptop.json("history", TRACE.name, "-o", "moved")["runs"]) == 1
    (laptop.project / "moved" / second["run_id"] / "run.json").write_text("{")
    result = laptop.chisel("history", "-o", "moved")
    assert (first["run_id"] in result.stdout, "damaged" in result.stderr) == (True, True)
    assert "no program" in laptop.json("rerun", first["run_id"], "-o", "moved", expect=2)["error"]["message"]


def test_a_kernels_name_stays_text(laptop):
    laptop.write({"t.csv": 'Kernel_Name,Start_Timestamp,End_Timestamp\n"[red]<script>\x1b]0;x\x07中",1,2\n'})
    laptop.env.update(PYTHONUTF8="0", PYTHONIOENCODING="ascii")
    assert "[red]<script>?]0;x??" in laptop.chisel("analyze", "t.csv").stdout
    assert "<script>" not in next(laptop.project.glob("chisel-results/*/report.html")).read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["profile"], "nothing to run"),
        (["profile", "-f", "absent.cu"], "no file or folder 'absent.cu'"),
        (["profile", "-f", "a.py", "-f", "b.py"], "could be the program"),
        (["profile", "-f", "k.cu", "--build", "make"], "how to start it"),
        (["profile", "-f", "mac"], "macOS program"),
        (["profile", "-f", "k.cu", "--cflags", "'"], "Cannot split"),
        (["profile", "--nsys='", "true"], "Cannot split"),
        (["profile", "--ncu=./app", "true"], "not a flag"),
        (["profile", "--nsys", "-t", "cuda"], "which words"),
        (["profile", "-f", "k.cu", "--cflags=-ptx"], "no program to run"),
        (["profile", "--bogus"], "--bogus"),
        (["run", "--timeout", "0", "true"], "time limit"),
        (["run", "--timeout", "nan", "true"], "time limit"),
        (["run", "-e", "UNSET_HERE", "true"], "not set"),
        (["run", "-e", "1 A=secret", "true"], "variable's name"),
        (["run", "--pull", "../*", "true"], "not inside"),
        (["run", "--host=-oProxyCommand=x", "true"], "not a host name"),
        (["doctor", "--host", "a", "--host", "b"], "one --host"),
        (["run", "--with", "not a package!", "true"], "not a requirement"),
        (["analyze", "absent.csv"], "Cannot read"),
        (["analyze", "k.cu"], "not a report"),
        (["analyze", TRACE, "-o", "k.cu"], "Cannot write results"),
        (["show"], "no runs"),
        (["attach", "nonsense"], "No run matches"),
    ],
)
def test_bad_input_gets_one_message_and_exit_2(laptop, arguments, words):
    laptop.write({"a.py": "", "b.py": "", "k.cu": "x", "mac": b"\xcf\xfa\xed\xfe"})
    result = laptop.chisel(arguments[0], "--json", *arguments[1:], expect=2)
    error = result.json["error"]
    assert (result.json["status"], words in error["message"], bool(error["hint"])) == ("error", True, True)
    assert result.stderr == f"error: {error['message']}\n{error['hint']}\n"
    assert "secret" not in result.text
    assert not (laptop.project / "chisel-results").exists()


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("project/chisel.yaml", "hots: lab", "Did you mean host?"),
        ("project/chisel.yaml", "files: [a", "not valid YAML"),
        ("project/chisel.yaml", "- a", "names with values"),
        ("project/chisel.yaml", "timeout: soon", "wrong type"),
        ("project/chisel.yaml", "env: {A: [1]}", "wrong type"),
        ("config.toml", "[hosts.lab\n", "not valid TOML"),
        ("config.toml", "[hosts.lab]\nport = '22'", "expected `int`"),
        ("config.toml", "host = 'lab'", "Unknown setting"),
    ],
)
def test_faulty_settings_are_named(laptop, name, text, words):
    laptop.name = None
    write(laptop.folder, {name: text})
    assert words in laptop.chisel("run", "true", expect=2).stderr


no_gpu_here = pytest.mark.skipif(
    any(map(os.path.exists, ["/dev/nvidiactl", "/dev/kfd"])), reason="a local GPU would be the target"
)


@no_gpu_here
def test_without_a_target_the_ways_are_listed(laptop):
    laptop.name = None
    laptop.env["PATH"] = ""
    hint = laptop.json("run", "true", expect=2)["error"]["hint"]
    assert all(way in hint for way in ("--host", "chisel.yaml", "[defaults]", "chisel demo"))


@no_gpu_here
def test_a_terminal_is_asked_for_a_target(local):
    import pty

    local.name = None
    local.env["CHISEL_REMOTE_DIR"] = str(local.remote)
    keyboard, terminal = pty.openpty()
    process = local.start("run", "echo asked", stdin=terminal, stderr=terminal)
    os.write(keyboard, b"local\ny\n")
    assert process.communicate()[0].strip().endswith("asked")
    assert local.out("echo remembered") == "remembered\n"


def test_a_dry_run_shows_the_plan_and_touches_nothing(laptop):
    laptop.write({"k.cu": '#include "k.h"', "k.h": "", "chisel.yaml": "host: unreachable.invalid\n".encode("utf-16")})
    plan = laptop.json("profile", "-f", "k.cu", "--dry-run", "-e", "KEY=canary")
    assert (plan["host"], [file["path"] for file in plan["files"]]) == ("unreachable.invalid", ["k.cu", "k.h"])
    assert [command.split()[0] for command in plan["commands"][:2]] == ["nvcc", "nsys"]
    assert "canary" not in json.dumps(plan)
    shown = laptop.chisel("profile", "-f", "k.cu", "--dry-run").stdout
    assert "k.h" in shown and "/bin/sh" not in shown and "chisel_agent" not in shown
    assert plan["steps"][1].startswith("nsys profile") and plan["steps"][1].endswith(".chisel/bin/k")
    assert not (laptop.project / "chisel-results").exists()


def test_rerun_takes_todays_files_from_any_folder(local):
    local.write({"a.py": "print(1)"})
    first = local.json("run", "-f", "a.py")
    local.write({"a.py": "print(2)"})
    assert local.chisel("rerun", first["directory"], cwd=local.folder).stdout == "2\n"
    assert Path(first["directory"], "sources", "a.py").read_text() == "print(1)"
    assert len(local.json("history", "a.py")["runs"]) == 2


def test_rerun_in_a_copied_project_takes_the_copys_files(local):
    local.write({"a.py": "import sys; print('old', sys.argv[1:])"})
    local.chisel("run", "a.py 7")
    copy = shutil.copytree(local.project, local.folder / "copy")
    write(copy, {"a.py": "import sys; print('new', sys.argv[1:])"})
    assert local.chisel("rerun", cwd=copy).stdout == "new ['7']\n"


def test_the_python_api_runs_silently(local, monkeypatch, capfd):
    import chisel

    for name, value in {**local.env, "CHISEL_REMOTE_DIR": str(local.remote)}.items():
        monkeypatch.setenv(name, value)
    local.install("nsys", "nvidia-smi")
    monkeypatch.setenv("PATH", f"{local.bin}{os.pathsep}{os.environ['PATH']}")
    assert (
        chisel.profile(["echo", "x"], host="local", cwd=local.project, nsys=True, ncu=None, env=None)
        .kernels[0]
        .launches
        == 5
    )
    assert chisel.run("exit $CODE", host="local", cwd=local.project, env={"CODE": "4"}).exit_code == 4
    assert capfd.readouterr() == ("", "")


def test_a_closed_pipe_does_not_lose_the_run(local):
    process = local.start("run", "seq 1 200000")
    process.stdout.close()
    process.stdout = None
    finish(process)
    assert local.json("show")["status"] == "ok"


@pytest.mark.skipif(sys.platform == "win32", reason="bash, zsh and fish only")
def test_completion_adds_one_line_once(laptop):
    write(Path.home(), {".bashrc": "mine"})
    for _ in range(2):
        laptop.chisel("install-completion", "--shell", "bash")
    assert (Path.home() / ".bashrc").read_text() == f"mine\nsource {laptop.folder / 'completion.bash'}\n"
    assert laptop.chisel("version").stdout == laptop.chisel("--version").stdout
