"""Records a real conversation, then plays it to either end with something wrong in it."""

import copy
import io
import json
import os
import random
import subprocess
from unittest import mock

from chisel import pipeline
from chisel.errors import ChiselError, LinkDropped
from chisel.model.progress import Progress
from chisel.model.request import Request
from chisel.model.status import EXIT_CODES
from chisel.remote.link import bootstrap, session
from chisel.store import runs
from chisel_agent import protocol
from support import write

_GREETING = f"\n{bootstrap.agent_hash()} ready\n".encode()
_ODD_VALUES = [None, True, -1, 2**70, 0.5, "", "x", "..", "../x", "\0", "\udcff", "y" * 5000, [], [None], {}, {"": []}]


class Conversation:
    def __init__(self, folder, target_env):
        self._folder, self._runs = folder, 0
        self._env = {**target_env, "CHISEL_CONFIG": str(folder / "none.toml"), "CHISEL_REMOTE_DIR": str(folder / "a/b")}
        write(folder, {"project/small.txt": "text", "project/large.bin": bytes(protocol.PIECE_BYTES + 1)})
        self.requests, self.answers = [], []
        encode, decode = protocol.encode, protocol.decode

        def sending(*frame):
            self.requests.append(copy.deepcopy(frame))
            return encode(*frame)

        def receiving(read):
            self.answers.append(decode(read))
            return copy.deepcopy(self.answers[-1])

        with mock.patch.multiple(protocol, encode=sending, decode=receiving):
            assert self._run().status == "ok"
        job = self.requests[-1][0]["job"]
        self.requests[-1:-1] = [
            ({"type": "cancel", "job": job}, b""),
            ({"type": "fetch", "job": job, "have": {"0" * 64: 1}, "lane": 0, "lanes": 2}, b""),
            ({"type": "follow", "job": job, "offsets": {"stdout": 1}, "have": {}}, b""),
        ]
        self._job = job

    def _run(self):
        self._runs += 1
        own = {"CHISEL_CACHE_DIR": str(self._folder / f"cache/{self._runs}"), "CHISEL_RECONNECT_S": "0"}
        command = "echo out; echo err >&2; cp small.txt copy"
        request = Request(str(self._folder / "project"), files=(".",), command=command, pull=("copy",), host="local")
        with mock.patch.dict(os.environ, {**self._env, **own}):
            return pipeline.execute(request, Progress())

    def garble_for_the_client(self, seed):
        """Returns the run's status, or the error's."""
        stream = _garbled(self.answers, random.Random(seed))
        with mock.patch.object(session, "open_pipe", lambda *_: _Replay(stream)):
            try:
                run = self._run()
            except ChiselError as error:
                status, failure = error.status, error
            else:
                status, failure = run.status, run.error
                assert runs.load(run.directory).status == status
        assert (EXIT_CODES[status] == 0) == (failure is None), (status, failure)
        assert status != "running"
        assert failure is None or (failure.message.strip() and failure.hint.strip())
        return status

    def garble_for_the_agent(self, seed):
        """Returns the kind of its last answer."""
        frames = [
            (json.loads(json.dumps(message).replace(self._job, f"job-{seed}")), body) for message, body in self.requests
        ]
        for message, _ in frames:
            message.update({"follow": False} if "follow" in message else {})  # or the next request would end it
        hello = bootstrap.Hello(self._env["CHISEL_REMOTE_DIR"])
        command, said = hello.local_command(), _garbled(frames, random.Random(seed)).read()
        agent = subprocess.run(command, input=said, env={**os.environ, **self._env}, capture_output=True, timeout=60)
        assert (agent.returncode, agent.stderr) == (0, b"")
        answers, kind = io.BytesIO(agent.stdout.removeprefix(_GREETING)), "nothing"
        while answers.tell() < len(answers.getbuffer()):
            answer = protocol.decode(answers.read)[0]
            protocol.check(answer, protocol.ANSWERS)
            kind = answer["type"]
            assert kind != "error" or answer["message"].strip()
        return kind


class _Replay:
    """A pipe that greets as the first stage does, and then says what is left of the stream."""

    def __init__(self, stream):
        self._greeting, self._stream = io.BytesIO(_GREETING), stream

    def write(self, data):
        pass

    def read(self, size):
        return self._greeting.read(size) or self._stream.read(size)

    def failure(self):
        return LinkDropped("The recording ended.", "Nothing more comes.")

    def close(self):
        pass

    abort = close

    def another(self, command):
        return None


def _garbled(frames, generator):
    frames, kind = copy.deepcopy(frames), generator.choice(["field"] * 6 + ["order", "bytes"])
    at = generator.randrange(len(frames))
    if kind == "field":
        _change_a_field(frames[at][0], generator)
    elif kind == "order":
        frames[at : at + generator.randrange(2)] = generator.sample(frames, generator.randrange(2))
    data = bytearray(b"".join(protocol.encode(*frame) for frame in frames))
    if kind == "bytes":
        at = generator.randrange(len(data))
        data[at : at + generator.choice([0, 1, 9])] = generator.randbytes(generator.choice([0, 1, 9]))
    return io.BytesIO(data)


def _change_a_field(value, generator):
    key = generator.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if value[key] and isinstance(value[key], dict | list) and generator.random() < 0.8:
        _change_a_field(value[key], generator)
    elif generator.random() < 0.2:
        del value[key]
    else:
        value[key] = generator.choice(_ODD_VALUES)
