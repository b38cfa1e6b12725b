"""Which files go."""

import random
import shutil
import subprocess
import sys

import pytest

from chisel.errors import UsageError
from chisel.model.path_map import LocalPaths
from chisel.project import Project
from chisel.remote.sync import manifest
from chisel.remote.sync.selection import select
from support import write

needs_git = pytest.mark.skipif(not shutil.which("git"), reason="needs git")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "p").mkdir()
    return (tmp_path / "p").resolve()


def chosen(folder, *paths):
    return select(paths, (), folder, Project(folder))


def names(folder, *paths):
    return sorted(path for path, (local, _) in chosen(folder, *paths).entries.items() if not (folder / local).is_dir())


def git(folder, *arguments):
    return subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout


@needs_git
@pytest.mark.parametrize("seed", range(60))
@pytest.mark.parametrize("is_repository", [True, False])
def test_ignore_rules_agree_with_git(folder, seed, is_repository):
    generator = random.Random(seed)
    parts = ["a", "b", "ab", "a.o", "b.c", "#a", "a b"]
    pieces = [*parts, "*", "*", "**", "*.o", "a*", "?", "[ab]", "[!a]*", "[a-b].?", "\\#a", "[[:alpha:]]", "[a"]
    git(folder, "init", "-q")
    for _ in range(40):
        folders = generator.choices(parts[:3], k=generator.randint(0, 3))
        write(folder, {"/".join([*folders, generator.choice(parts[3:])]): ""})
    for place in (".gitignore", "a/.gitignore", "b/a/.gitignore", ".git/info/exclude")[: 4 if is_repository else 3]:
        lines = [
            generator.choice(["", "", "!"])
            + generator.choice(["", "", "/"])
            + "/".join(generator.choices(pieces, k=size))
            + generator.choice(["", "", "/", " "])
            for size in generator.choices([1, 1, 2, 3], k=generator.randint(0, 4))
        ]
        write(folder, {place: "\n".join(lines)})
    theirs = sorted(git(folder, "ls-files", "-z", "--others", "--exclude-standard").split("\0")[:-1])
    if not is_repository:
        shutil.rmtree(folder / ".git")
    assert names(folder, ".") == theirs


@needs_git
@pytest.mark.parametrize(
    "name",
    ["alnum", "alpha", "blank", "cntrl", "digit", "graph", "lower", "print", "punct", "space", "upper", "xdigit"],
)
def test_posix_classes_mean_what_they_do_in_git(folder, name):
    git(folder, "init", "-q")
    git(folder, "config", "core.ignorecase", "false")
    letters = [letter for letter in map(chr, (8, 9, *range(32, 128))) if letter != "/"]
    write(folder, {f"{ord(letter)}{letter}key": "" for letter in letters} | {".gitignore": f"*[[:{name}:]]key"})
    theirs = sorted(git(folder, "ls-files", "-z", "--others", "--exclude-standard").split("\0")[:-1])
    assert names(folder, ".") == theirs and len(theirs) < len(letters)
    shutil.rmtree(folder / ".git")
    assert names(folder, ".") == theirs


@needs_git
@pytest.mark.parametrize("accident", ["none", "utf-16", "no git", "broken repository"])
def test_ignored_files_stay_local_whether_or_not_git_can_answer(folder, accident, monkeypatch):
    git(folder, "init", "-q")
    write(folder, {".chiselignore": "!build/", "a.key": "", "build/b.key": "", "build/app": "", ":c.py": ""})
    (folder / ".gitignore").write_text("*.key\r\nbuild/\r\n", "utf-16" if accident == "utf-16" else "utf-8")
    if accident == "no git":
        monkeypatch.setenv("PATH", "")
    if accident == "broken repository":
        (folder / ".git/config").write_text("[")
    assert names(folder, ".") == [".chiselignore", ".gitignore", ":c.py", "build/app"]


@needs_git
def test_tracked_and_named_files_always_go(folder):
    git(folder, "init", "-q")
    write(folder, {".gitignore": "*.bin\nbuild/\ndata/*\n", ".chiselignore": "docs/\n*.md\n!keep.bin\n"})
    write(
        folder,
        dict.fromkeys(["a.bin", "keep.bin", "old.bin", "build/kept.c", "build/x.o", "docs/d", "r.md", "data/set"], ""),
    )
    git(folder, "add", "-f", "old.bin", "build/kept.c", "r.md")
    assert names(folder, ".") == [".chiselignore", ".gitignore", "build/kept.c", "keep.bin", "old.bin", "r.md"]
    assert names(folder, "a.bin", "build", "data") == ["a.bin", "build/kept.c", "build/x.o", "data/set"]


def test_rules_above_a_named_folder_apply_within_it(folder):
    write(folder, {".gitignore": "*.o\r\n/src/gen/\r\n", "src/a.c": "", "src/a.o": "", "src/gen/b.c": ""})
    assert names(folder, "src") == ["src/a.c"]


def test_private_things_stay_home_unless_named(folder):
    private = [
        ".git/config",
        ".env",
        "sub/.env.local",
        "prod.env",
        "any/pyvenv.cfg",
        "any/lib/x.py",
        "conda/conda-meta/h",
    ]
    results = ["chisel-results/x", "else/20260101-000000-abcd/run.json"]
    write(folder, dict.fromkeys([*private, *results, ".env.example", "env/real.py"], ""))
    assert names(folder, ".") == [".env.example", "env/real.py"]
    assert names(folder, ".env", "any", ".git") == [".env", ".git/config", "any/lib/x.py", "any/pyvenv.cfg"]


@pytest.mark.parametrize("paths", [("a/k.cu", "b/k.cu"), ("a/d", "b/d"), (".", "a/k.cu"), (".", "a/b"), ("a/b", "b")])
def test_two_inputs_with_one_name_are_refused(folder, paths):
    write(folder, dict.fromkeys(["k.cu", "a/k.cu", "b/k.cu", "a/d/x", "b/d/y", "a/b"], ""))
    with pytest.raises(UsageError, match="one name"):
        chosen(folder, *paths).check()


def test_one_input_named_twice_is_fine(folder):
    write(folder, {"k.cu": ""})
    assert names(folder, "k.cu", "./k.cu", ".") == ["k.cu"]


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege on Windows")
def test_a_named_link_goes_as_its_content_and_one_inside_a_folder_as_a_link(folder):
    write(folder.parent, {"real/x": "content"})
    (folder / "link").symlink_to("../real")
    assert names(folder, "link") == ["link/x"]
    selection = chosen(folder, ".")
    assert manifest.take(selection, "w").manifest == {"link": "l../real"}
    assert "outside its folder" in selection.warnings[0]


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege on Windows")
@pytest.mark.parametrize("is_folder_first", [True, False])
def test_a_link_named_beside_its_folder_goes_as_its_content_where_it_lies(folder, is_folder_first):
    write(folder.parent, {"one/x": "", "two/y": "", "file": "", "p/a/k": "", "p/b/k": ""})
    (folder.parent / "nothing").mkdir()
    links = {"data": "../one", "a/data": "../../two", "b/data": "../../one", "f": "../file", "empty": "../nothing"}
    links["inner"] = "a/k"
    for link, target in links.items():
        (folder / link).symlink_to(target)
    selection = chosen(folder, ".", *links) if is_folder_first else chosen(folder, *links, ".")
    selection.check()
    kinds = {path: entry[0] for path, entry in manifest.take(selection, "w").manifest.items()}
    assert kinds == {**dict.fromkeys(["a/k", "b/k", "data/x", "a/data/y", "b/data/x", "f", "inner"], "f"), "empty": "d"}
    assert selection.warnings == []


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege on Windows")
def test_the_advice_for_a_link_suits_a_project_file_and_a_dangling_link(folder):
    write(folder.parent, {"real/x": ""})
    (folder / "data").symlink_to("../real")
    (folder / "theirs").symlink_to("/no/such/path")
    data, theirs = sorted(select((), (".",), folder, Project(folder)).warnings)
    assert 'write `files: [".", "data"]` in chisel.yaml' in data and "the target needs its own" in theirs
    selection = select((), (".", "data"), folder, Project(folder))
    assert (sorted(selection.entries), selection.warnings) == (["data/x", "theirs"], [theirs])


def test_on_windows_modes_come_from_the_content(folder, monkeypatch):
    monkeypatch.setattr(manifest, "WINDOWS", True)
    write(folder, {"script": "#!/bin/sh\r\n", "binary": "\x7fELF", "text.bat": "x\r\n"})
    snapshot = manifest.take(chosen(folder, "."), "w")
    assert {path: entry[:4] for path, entry in snapshot.manifest.items()} == {
        "script": "f755",
        "binary": "f755",
        "text.bat": "f644",
    }
    assert snapshot.crlf_scripts == ["script"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("k.cu(3): error: x", "my src/k.cu(3): error: x"),
        ("In file included from k.cu:2:", "In file included from my src/k.cu:2:"),
        ("/h/.cache/chisel/workspaces/p-1/0/lib/a.h:4:1: note", "deps/lib/a.h:4:1: note"),
        ('  File "/h/workspaces/p-1/12/lib/a.h", line 4', '  File "deps/lib/a.h", line 4'),
        ("nvcc fatal   : Unknown option", "nvcc fatal   : Unknown option"),
        ("a.h(1): error", "deps/lib/a.h(1): error"),
        ("/usr/include/a.h:1: note", "/usr/include/a.h:1: note"),
        ("error: 3 errors in other.cu:1", "error: 3 errors in other.cu:1"),
    ],
)
def test_compiler_messages_get_local_paths(folder, line, expected):
    write(folder, {"my src/k.cu": "", "deps/lib/a.h": ""})
    assert (
        LocalPaths(chosen(folder, "my src/k.cu", "deps/lib").roots, "", folder).rewrite(line).replace("\\", "/")
        == expected
    )


def test_naming_what_was_left_out_puts_it_where_it_lies(folder):
    write(folder, {".gitignore": "*.npy\n", "data/raw/w.npy": "", "data/other.npy": "", "conf/.env": ""})
    selection = chosen(folder, ".", "data/raw/w.npy", "conf/.env", "data")
    assert {"data/raw/w.npy", "w.npy", "conf/.env"} <= set(selection.entries)
    assert selection.left_out == ["data/other.npy"]


@pytest.mark.parametrize("rules", [{".gitignore": "data/*\n!data/.keep"}, {"data/.gitignore": "*\n!.keep"}])
def test_a_named_folder_goes_although_all_it_holds_is_ignored(folder, rules):
    write(folder, {**rules, "data/.keep": "", "data/x.npy": ""})
    assert "data/x.npy" in names(folder, "data")
    assert "data/x.npy" not in names(folder, ".")


@needs_git
def test_a_clone_inside_has_its_own_tracked_files_and_case_follows_git(folder):
    write(
        folder, {".gitignore": "data/\n", "Data/big": "", "lib/.gitignore": "*.bin", "lib/w.bin": "", "lib/x.bin": ""}
    )
    for repository in (folder, folder / "lib"):
        git(repository, "init", "-q")
    git(folder / "lib", "add", "-f", "w.bin")
    git(folder, "config", "core.ignorecase", "true")
    assert names(folder, ".") == [".gitignore", "lib/.gitignore", "lib/w.bin"]


def test_an_environment_made_in_the_project_itself_stays_home(folder):
    write(folder, {"pyvenv.cfg": "", "lib/python3/site-packages/x.py": "", "a.py": ""})
    assert names(folder, ".") == ["a.py", "pyvenv.cfg"]
