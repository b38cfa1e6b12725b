"""A file that a user can edit gives a message that names it, whatever it holds."""

import copy
import json
import tarfile
from dataclasses import asdict
from pathlib import Path

import pytest

from chisel import project
from chisel.errors import InputError
from chisel.model.job import JobHandle
from chisel.model.progress import Progress
from chisel.model.request import BenchRequest
from chisel.store import runs, unread_output
from support import write
from support.commands import refusal, run_command
from support.interface import FORMAT_1


@pytest.fixture
def detached(tmp_path):
    """The latest run, which is not collected, and what its run.json holds. An older one could also be repeated."""
    with tarfile.open(FORMAT_1 / "runs.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    path = next(run for run in runs.history(tmp_path / "chisel-results") if run.job).directory
    path = path.rename(path.with_name("20990101-000000-0000")) / "run.json"
    stored = json.loads(path.read_text())
    stored["job"]["remote_dir"] = str(tmp_path / "remote")
    return path, stored


def damaged(stored, way, is_missing):
    changed = holder = copy.deepcopy(stored)
    for key in way[:-1]:
        holder = holder[key]
    if is_missing:
        del holder[way[-1]]
    else:
        holder[way[-1]] = 7 if isinstance(holder[way[-1]], list) else [7.5]
    return changed


@pytest.mark.parametrize("is_missing", [True, False])
def test_each_key_of_a_job_and_of_a_request_is_checked(detached, is_missing):
    path, stored = detached
    ways = [(part, key) for part in ("job", "request") for key in stored[part] if key != "directory"]
    ways += [("job", "facts", key) for key in ("root", "gpus", "gpu_problem", "tools", "is_root")]
    ways += [("request", "focus", key) for key in stored["request"]["focus"]]
    stored["request"]["contest"] = json.loads(json.dumps(asdict(BenchRequest("k.py"))))
    ways += [("request", "contest", key) for key in stored["request"]["contest"]]
    for way in ways:
        changed = damaged(stored, way, is_missing)
        path.write_text(json.dumps(changed))
        with pytest.raises(InputError, match=f"run.json is damaged: {way[0]}.*{way[-1]}"):
            runs.load(path.parent)
        if way[0] == "job":
            with pytest.raises(ValueError, match=f"job.*{way[-1]}"):
                JobHandle.from_json(changed["job"])


@pytest.mark.parametrize("is_missing", [True, False])
@pytest.mark.parametrize("way", [("job", "roots"), ("request", "host")])
def test_each_command_names_the_damaged_key(detached, way, is_missing):
    path, stored = detached
    path.write_text(json.dumps(damaged(stored, way, is_missing)))
    for words in (["attach"], ["cancel"], ["rerun", "--dry-run"], ["show"], ["show", "--json"]):
        said = refusal(run_command(*words))
        assert f"{path.resolve()} is damaged" in said and way[1] in said
    listed = run_command("history")
    assert listed.returncode == 0 and "is damaged" in listed.stderr
    assert all(run_id in listed.stdout for run_id in runs.ids(path.parent.parent)[1:])


@pytest.mark.parametrize("content", ["[1]", '{"other": 0}', '{"stdout": "0"}', "{"])
def test_damaged_offsets_of_unread_output_do_not_stop_attach(tmp_path, content):
    run, shown = runs.create(tmp_path, "run"), []
    write(run.directory, {".unseen": content, "stdout.log": "words"})
    progress = Progress()
    progress.output = lambda stream, data: shown.append(data)
    unread_output.replay(run, progress)
    assert shown == []


def bomb(form):
    lines = [f"a{level + 1}: &a{level + 1} " + form.format(", ".join([f"*a{level}"] * 9)) for level in range(9)]
    return "\n".join(["a0: &a0 {x: y}", *lines])


BAD_PROJECTS = {
    "nested lists": ("files: " + "[" * 5000 + "]" * 5000, "nested more than"),
    "nested blocks": ("env:\n" + "".join(" " * depth + "a:\n" for depth in range(1, 50)), "nested more than"),
    "recursive anchor": ("files: &a [*a]", "contains itself"),
    "recursive merge": ("env: &a {<<: *a}", "contains itself"),
    "alias bomb": (bomb("[{}]"), "with its aliases written out"),
    "merge bomb": (bomb("{{<<: [{}]}}"), "with its aliases written out"),
    "long text, often": (f"cflags: &a {'x' * 10_000}\nbuild: [{'*a, ' * 200}]", "with its aliases written out"),
    "wrong tag": ("host: !!bool maybe", "tag"),
    "wrong date": ("host: !!timestamp soon", "tag"),
    "Python's tag": ("host: !!python/name:os.getcwd", "not valid YAML"),
    "NUL": ('\noutput_dir: "a\\0b"', "Line 2"),
    "surrogate": ('setup: "\\ud800"', "Line 1"),
    "no character": ('setup: "\\UFFFFFFFF"', "not valid YAML"),
    "huge number": ("timeout: -" + "9" * 400, "out of range"),
    "unknown user": ("output_dir: ~nobody-of-this-name/x\n", "Results cannot go to"),
}


@pytest.mark.parametrize("name", BAD_PROJECTS)
def test_a_pathological_project_file_is_refused(name):
    content, words = BAD_PROJECTS[name]
    write(".", {"chisel.yaml": content})
    said = refusal(run_command("history"))
    assert words in said and "chisel.yaml" in said


def test_anchors_and_merge_keys_work_and_variables_keep_their_spelling():
    write(".", {"chisel.yaml": "setup: &s [make]\nbuild: *s\n<<: {env: {<<: {A: 010}, B: on}}\n"})
    assert project.find(Path.cwd()).settings == {"setup": ["make"], "build": ["make"], "env": {"A": "010", "B": "on"}}


BAD_REQUIREMENTS = {
    "nested TOML": ({"pyproject.toml": "a = " + "[" * 5000}, "pyproject.toml is nested too deeply"),
    "nested lock": ({"uv.lock": "a = " + "{a = " * 5000}, "uv.lock is nested too deeply"),
    "huge number": ({"pyproject.toml": "a = " + "9" * 5000}, "pyproject.toml is not valid TOML"),
    "nested marker": ({"requirements.txt": "x; " + "(" * 5000}, "from requirements.txt is not a requirement"),
    "NUL": ({"requirements.txt": "-r a\0b"}, "requirements files cannot be read"),
}


@pytest.mark.parametrize("name", BAD_REQUIREMENTS)
def test_pathological_requirements_are_refused(name):
    files, words = BAD_REQUIREMENTS[name]
    write(".", {"a.py": "", **files})
    assert words in refusal(run_command("run", "--dry-run", "--host", "local", "-f", "a.py"))
