import os
import sys

import pytest

from support import write

if sys.platform == "win32":
    pytest.skip("caches are the target's side", allow_module_level=True)

from chisel_agent.files import caches


def test_old_cache_entries_go_and_nothing_of_the_users_does(tmp_path, monkeypatch):
    monkeypatch.setattr(caches, "CAPS", dict.fromkeys(caches.CAPS, 15_000))
    going = [
        "workspaces/v/blobs/upload.7",
        "builds/older",
        "environments/older/ready",
        "workspaces/w/blobs/older",
        "jobs/done/collected",
    ]
    staying = [
        "builds/newer",
        "environments/newer/ready",
        "workspaces/w/blobs/newer",
        "workspaces/w/0/checkpoint",
        "jobs/waiting/artifacts/a",
    ]
    write(tmp_path / "root", dict.fromkeys(going + staying, "x" * 10_000))
    for path in (tmp_path / "root").rglob("*"):
        os.utime(path, (1e9, 1e9 + 1e6 * ("newer" in str(path))))
    caches.prune(str(tmp_path / "root"))
    assert [name for name in going + staying if (tmp_path / "root" / name).exists()] == staying
