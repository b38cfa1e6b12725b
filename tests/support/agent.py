"""A coding agent: the official MCP client, and a real `chisel mcp` over stdio."""

import contextlib
import json
import os
import sys

import pytest

from support import wait_for, wait_until

mcp = pytest.importorskip("mcp")
portals = pytest.importorskip("anyio.from_thread")


class Agent:
    """The official client, for tests that block."""

    def __init__(self, portal, client):
        self.portal, self.client, self.progress = portal, client, []

    def start(self, tool, **arguments):
        """A future, whose `cancel` sends the protocol's cancellation."""

        async def note(count, total, message):
            self.progress.append((count, message))

        return self.portal.start_task_soon(self.client.call_tool, tool, arguments, None, note)

    def call(self, tool, **arguments):
        return answer(self.start(tool, **arguments))

    def refused(self, tool, **arguments):
        result = self.start(tool, **arguments).result()
        assert result.is_error, result
        return result.content[0].text

    def has_heard(self, words):
        return any(words in message for _, message in self.progress)


def answer(future):
    result = future.result()
    assert not result.is_error, result.content[0].text
    assert json.loads(result.content[0].text) == result.structured_content
    return result.structured_content


@contextlib.contextmanager
def serving(laptop, *options):
    laptop.chisel("version")  # which writes the config
    server = mcp.StdioServerParameters(
        command=sys.executable,
        args=["-m", "chisel", "mcp", "--project", str(laptop.project), *options],
        env={**os.environ, "CHISEL_CONFIG": str(laptop.folder / "config.toml"), **laptop.env},
    )
    with portals.start_blocking_portal() as portal:
        transport = mcp.stdio_client(server, errlog=sys.__stderr__)
        # Closed without the test's exception, which the client would bury in exception groups.
        with contextlib.closing(contextlib.ExitStack()) as stack:
            yield Agent(portal, stack.enter_context(portal.wrap_async_context_manager(mcp.Client(transport))))


def endless(pid_file):
    return ["sh", "-c", f"echo $$ > {pid_file}.draft; mv {pid_file}.draft {pid_file}; {wait_for('never')}"]


def pid_in(pid_file):
    wait_until(pid_file.exists)
    return int(pid_file.read_text())
