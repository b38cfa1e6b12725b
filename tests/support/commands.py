"""The command line inside the test's own process, for tests that try many inputs."""

import contextlib
import io
import json
import re
import sys
from unittest import mock

import pytest

from chisel import cli
from support.laptop import Result


def run_command(*words):
    """Any exception that a user would see as a traceback fails the test."""
    stdout, stderr = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with (
        mock.patch.object(sys, "argv", ["chisel", *map(str, words)]),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
        pytest.raises(SystemExit) as ending,
    ):
        cli.main()
    printed = (stream.buffer.getvalue().decode().replace("\r\n", "\n") for stream in (stdout, stderr))
    return Result(words, ending.value.code or 0, *printed)


def refusal(result):
    """Asserts that the command ended with status 2, a message and a next step. Returns the text of those."""
    assert result.returncode == 2, result.text
    said = re.search(r"(?ms)^error: (\S.+)\n(\S[^\n]+)\n\Z", result.stderr)
    assert said, result.text
    if "--json" in result.args:
        document = json.loads(result.stdout)
        assert document["status"] == "error" and document["error"]["message"] and document["error"]["hint"]
    return said[0]
