import io
import random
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
        except (EOFError, protocol.ProtocolError):
            continue
        assert isinstance(message["type"], str)


def test_limits_hold_before_anything_is_allocated():
    with pytest.raises(protocol.ProtocolError, match="over the limit"):
        protocol.decode(io.BytesIO(struct.pack(">BII", 0, 2, 2**32 - 1)).read)
    bomb = zlib.compress(bytes(protocol.MAX_BODY_BYTES + 1))
    with pytest.raises(protocol.ProtocolError, match="over the limit"):
        protocol.decode(io.BytesIO(struct.pack(">BII", 2, 12, len(bomb)) + b'{"type":"t"}' + bomb).read)
