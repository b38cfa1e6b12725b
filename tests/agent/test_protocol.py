import io
import random
import re
import struct
import zlib

import pytest

from chisel_agent import protocol


def random_frame(generator):
    text = "".join(
        chr(generator.choice([0, 10, 34, 92, 233, 0x4E2D, 0xDCFF, 0x1F600, 97]))
        for _ in range(generator.choice([0, 9, 900]))
    )
    body = generator.choice([b"", generator.randbytes(generator.randrange(5000)), b"ab" * generator.randrange(5000)])
    return {"type": "t", "text": text, "number": generator.getrandbits(70), "none": None}, body


@pytest.mark.parametrize("seed", range(30))
def test_frames_survive_any_way_of_splitting_the_stream(seed):
    generator = random.Random(seed)
    frames = [random_frame(generator) for _ in range(10)]
    stream = io.BytesIO(b"".join(protocol.encode(*frame) for frame in frames))

    def read(size):
        return stream.read(generator.randint(1, size))

    assert [protocol.decode(read) for _ in frames] == frames
    with pytest.raises(EOFError):
        protocol.decode(read)


@pytest.mark.parametrize("seed", range(30))
def test_a_cut_frame_ends_and_a_damaged_one_raises_nothing_else(seed):
    generator = random.Random(seed)
    data = protocol.encode(*random_frame(generator))
    with pytest.raises(EOFError):
        protocol.decode(io.BytesIO(data[: generator.randrange(len(data))]).read)
    for _ in range(30):
        damaged = bytearray(data)
        damaged[generator.randrange(min(len(data), 40))] = generator.randrange(256)
        try:
            message, _ = protocol.decode(io.BytesIO(damaged).read)
        except EOFError:
            continue
        except protocol.ProtocolError as error:
            assert str(error)
        else:
            assert isinstance(message["type"], str)


def frame(flags, header, body, body_size=None):
    prefix = struct.pack(">BII", flags, len(header), body_size or len(body))
    checksum = struct.pack(">I", zlib.crc32(prefix))
    return io.BytesIO(prefix + checksum + header + body + checksum)


def test_limits_hold_before_anything_is_allocated():
    with pytest.raises(protocol.ProtocolError, match="over the limit"):
        protocol.decode(frame(0, b"{}", b"", 2**32 - 1).read)
    too_much = bytes(protocol.MAX_BODY_BYTES + 1)
    with pytest.raises(protocol.ProtocolError, match="over the limit"):
        protocol.decode(frame(2, b'{"type":"t"}', zlib.compress(too_much)).read)
    with pytest.raises(protocol.ProtocolError, match="over the limit"):
        protocol.encode({"type": "t"}, too_much)
    with pytest.raises(protocol.ProtocolError, match="not JSON"):
        protocol.decode(frame(0, b"[" * 1_000_000, b"").read)


def test_a_login_script_that_prints_anywhere_in_a_frame_is_noticed():
    data = protocol.encode({"type": "output", "stream": "stdout"}, b"the program's words")
    for at in range(len(data)):
        with pytest.raises(protocol.ProtocolError):
            protocol.decode(io.BytesIO(data[:at] + b"You have mail.\n" + data[at:]).read)


@pytest.mark.parametrize(
    ("message", "words"),
    [
        ({"type": "artifact", "sha256": "../../x"}, "artifact['sha256']"),
        ({"type": "finished", "wide": False, "result": {"artifacts": [{}]}}, "['artifacts'][0]['name']"),
        ({"type": "blob", "workspace": "..", "job": "j"}, "blob['workspace']"),
        ({"type": "dance"}, "unknown message"),
    ],
)
def test_a_malformed_message_is_refused_by_name(message, words):
    with pytest.raises(protocol.ProtocolError, match=re.escape(words)):
        protocol.check(message, protocol.REQUESTS | protocol.ANSWERS)
