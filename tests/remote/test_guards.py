"""Guards that need no target, and so run on every system."""

import base64
import errno
import hashlib
import hmac
import json
import os
import random
import sys
from pathlib import Path, PureWindowsPath

import pytest

import chisel
from chisel import config
from chisel.errors import TargetError
from chisel.model.host import Machine
from chisel.model.progress import Progress
from chisel.model.target import Target
from chisel.pipeline.collect import Collector, sole_collector
from chisel.profilers.ncu import steps as ncu
from chisel.remote.link import bootstrap, sockets, ssh_config
from chisel.remote.link.session import Remote
from chisel.remote.sync import download
from chisel.store import runs
from chisel.store.safe_paths import Names
from support import NVIDIA, write


class ScriptedTarget:
    """Answers as a target that lies would."""

    target, progress = Target("liar"), Progress()
    expect = Remote.expect

    def __init__(self, names, body=b"data"):
        digest = hashlib.sha256(b"data").hexdigest()
        result = {"artifacts": [{"name": name, "size": 4, "sha256": digest} for name in names]}
        self._frames = [
            ({"type": "finished", "result": result, "wide": False}, b""),
            ({"type": "artifact", "sha256": digest}, body),
            ({"type": "done"}, b""),
        ]

    def receive(self, patience_s):
        return self._frames.pop(0)


def collect(root, target):
    run = runs.create(root, "run")
    with sole_collector(run, Progress()):
        collector = Collector(run, target, None)
        return run, collector.place(collector.receive("job")["artifacts"])


def test_no_name_from_a_target_writes_outside_the_artifacts(tmp_path):
    names = [
        "../run.json",
        "../../../x",
        f"{tmp_path}/abs",
        "C:\\x",
        "..\\..\\x",
        "a",
        "a/b",
        "",
        ".",
        "..",
        "x" * 999,
        "\0",
    ]
    run, placed = collect(tmp_path / "results", ScriptedTarget(names))
    written = {path for path in tmp_path.rglob("*") if path.is_file() and path.read_bytes() == b"data"}
    assert written == set(placed)
    assert len(written) == len(names)
    assert all(path.resolve().is_relative_to((run.directory / "artifacts").resolve()) for path in written)


def test_a_flush_that_fails_during_a_download_is_not_forgotten(tmp_path, monkeypatch):
    content, failures = bytes(17 << 20), [OSError(errno.ENOSPC, "full")]

    def fail_once(descriptor):
        if failures:
            raise failures.pop()

    monkeypatch.setattr(os, "fsync", fail_once)
    parts = download.Download(tmp_path, [digest := hashlib.sha256(content).hexdigest()])
    parts.add(digest, content)
    with pytest.raises(OSError, match="full"):
        parts.finish()
    assert not download.held(tmp_path)


def test_a_damaged_artifact_is_never_kept(tmp_path):
    with pytest.raises(TargetError, match="checksum"):
        collect(tmp_path / "results", ScriptedTarget(["a"], b"dat!"))
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and path.read_bytes().startswith(b"dat")]


@pytest.mark.parametrize("seed", range(10))
def test_local_names_are_distinct_and_valid_on_windows(seed):
    generator, names = random.Random(seed), Names()
    pieces = ["a", "A", "é", "e\u0301", ".", " ", ":", "\\", "con", "NUL", ".txt", "~2", "/", "_"]
    remotes = {"d/" + "".join(generator.choices(pieces, k=3)) + "x" * generator.randrange(2) for _ in range(300)}
    remotes = {remote for remote in remotes if not {"", "."} & set(remote.split("/"))}
    paths = [PureWindowsPath(names.local(remote)) for remote in sorted(remotes)]
    assert len(set(paths)) == len(remotes)
    for part in (part for path in paths for part in path.parts):
        assert part[-1] not in ". "
        assert part.split(".")[0].rstrip().upper() not in ("CON", "NUL")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no control socket")
def test_the_control_socket_fits_on_a_mac_and_is_private(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path / ("deep" * 30)))
    path = Path(sockets.private_path("0" * 20))
    assert len(os.fsencode(path)) + len(".0123456789abcdef") < 104
    assert path.parent.stat().st_mode & 0o077 == 0


def test_the_remote_command_suits_any_login_shell_and_windows():
    command = bootstrap.Hello("~/it's here!\n", "project").remote_command()
    assert command.count("'") == 2
    assert not set(command) & set("\n!\\")
    assert len(command) < 4096


def test_known_hosts_with_markers_hashes_and_patterns(tmp_path):
    hashed = (
        "|1|AAAAAAAAAAAAAAAAAAAAAAAAAAA=|" + base64.b64encode(hmac.digest(bytes(20), b"[h]:22222", "sha1")).decode()
    )
    lines = [
        "@cert-authority * t CA",
        "# h t NO",
        f"{hashed} t HASHED",
        "[h]:22222,other t PLAIN",
        "*,![h]:* t NO",
        "h t NO",
        "junk",
    ]
    write(tmp_path, {"known": "\n".join(lines)})
    assert [entry.key for entry in ssh_config.known_keys([tmp_path / "known"], "[h]:22222")] == [
        "CA",
        "HASHED",
        "PLAIN",
    ]


@pytest.mark.parametrize(
    ("facts", "fix"),
    [
        ({"is_root": True, "tools": {}}, "--cap-add=SYS_ADMIN"),
        ({"is_root": False, "tools": {"sudo": {"path": "/s"}}}, "add --sudo"),
        ({"is_root": False, "tools": {}}, "Ask the machine's owner"),
    ],
)
def test_each_kind_of_user_gets_their_own_fix_for_counter_permission(facts, fix):
    assert fix in ncu.explain("==ERROR== ERR_NVGPUCTRPERM", [], Machine(Target("h"), facts)).hint


def test_saving_a_default_host_keeps_the_rest_of_the_config():
    write(config.config_path().parent, {"config.toml": '# mine\n[digitalocean]\ntoken = "t"\n'})
    config.save("defaults", {"host": "lab"})
    assert config.config_path().read_text().startswith('# mine\n[digitalocean]\ntoken = "t"\n')
    assert config.load().default_host == "lab"


def test_the_public_api_is_all_there_and_round_trips_a_run():
    assert all(getattr(chisel, name).__name__ == name for name in chisel.__all__)
    run = chisel.analyze(NVIDIA / "torch_train.sqlite", NVIDIA / "torch_train.csv")
    assert chisel.load_run() == chisel.load_run(run.run_id) == chisel.load_run(run.directory) == run
    with pytest.raises(chisel.UsageError, match="hots"):
        chisel.run("true", hots="lab")
    with pytest.raises(chisel.UsageError, match="no folder"):
        chisel.run("true", cwd="absent")
    with pytest.raises(chisel.UsageError, match="nsys: expected"):
        chisel.profile("true", nsys=["--stats=true"])


def test_a_run_with_unknown_keys_opens_and_a_newer_format_is_refused():
    path = chisel.analyze(NVIDIA / "triton_softmax.sqlite").directory / "run.json"
    data = json.loads(path.read_text())
    path.write_text(json.dumps({**data, "later": 1}))
    assert chisel.load_run().kernels[0].total_ns == data["kernels"][0]["total_ns"]
    path.write_text(json.dumps({**data, "format": 2}))
    with pytest.raises(chisel.InputError, match="newer chisel"):
        chisel.load_run(path)
