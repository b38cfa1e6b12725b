import struct

import pytest

from chisel.errors import InputError
from chisel.model.profile import Source
from chisel.pipeline.tasks.disasm import bundles, gather
from chisel.pipeline.tasks.disasm.listing import Resources
from chisel.pipeline.tasks.disasm.local_sources import LocalSources
from chisel.report import disasm
from support import FIXTURES, write

SOURCES = FIXTURES / "disasm"


def read(recording):
    files = {path.name: path.read_text() for path in (SOURCES / recording).iterdir()}
    return gather.listings(files, LocalSources([SOURCES], SOURCES, built_elsewhere=True).find)


def by_name(recording):
    return {listing.name: listing for listing in read(recording)}


def origin(listing, opcode):
    block = next(block for block in listing.blocks if any(opcode in item.text for item in block.instructions))
    return block.file, block.line, block.source


@pytest.mark.parametrize(
    ("recording", "fma", "last"),
    [
        ("cuda-13.0-source", "FFMA", "EXIT"),
        ("cuda-13.0-library", "FFMA", "EXIT"),
        ("cuda-13.0-library-ptx", "fma.rn", "ret"),
        ("clang-19-source", "v_fma_f32", "s_endpgm"),
        ("clang-19-code-object", "v_fma_f32", "s_endpgm"),
    ],
)
def test_inlined_code_keeps_its_own_line_and_padding_is_dropped(recording, fma, last):
    scale = by_name(recording)["scale(float*)"]
    assert origin(scale, fma) == ("twice.h", 2, "return x * x + 2.0f;")
    assert scale.blocks[-1].instructions[-1].text == last
    assert (scale.is_kernel, scale.symbol) == (True, "_Z5scalePf")


@pytest.mark.parametrize(("recording", "load"), [("cuda-13.0-source", "LDG"), ("cuda-13.0-library-ptx", "ld.global")])
def test_code_from_the_toolkits_headers_goes_to_the_line_that_called_it(recording, load):
    assert origin(by_name(recording)["scale(float*)"], load)[:2] == ("kernels.cu", 5)


def test_only_a_source_tells_spills_from_the_rest_of_the_stack():
    source, library = by_name("cuda-13.0-source")["crowded"], by_name("cuda-13.0-library")["crowded"]
    assert source.resources == Resources(32, None, 40, 36, 36, None, 0)
    assert library.resources == Resources(32, None, 40, None, None, None, 0)
    assert (library.local_stores, library.local_loads, library.instruction_count) == (9, 9, 95)


@pytest.mark.parametrize("recording", ["cuda-13.0-source", "cuda-13.0-library", "cuda-13.0-library-ptx"])
def test_shared_memory_is_what_the_kernel_declares(recording):
    assert by_name(recording)["void reverse<256>(float*)"].resources.shared_bytes == 256 * 4


def test_ptx_keeps_a_call_whole_and_its_callee_apart():
    found = by_name("cuda-13.0-library-ptx")
    assert origin(found["void reverse<256>(float*)"], "call.uni (retval0), _Z5halvef, ( param0 )")[1] == 15
    assert not found["halve(float)"].is_kernel


@pytest.mark.parametrize("recording", ["clang-19-source", "clang-19-code-object"])
def test_amd_resources(recording):
    crowded = by_name(recording)["crowded"]
    assert crowded.resources == Resources(16, 8, 28, None, None, 6, 1024)
    assert (crowded.architecture, crowded.instruction_count, crowded.local_stores) == ("gfx942", 126, 6)


def test_triton_on_amd_gives_a_library_function_to_its_caller():
    [total] = read("triton-3.6-gfx942")
    assert (total.variant, total.resources.shared_bytes) == ("WIDTH=512, num_warps=4, num_stages=2", 16)
    assert origin(total, "v_add_f32")[:2] == ("ahead.py", 10)


def test_of_an_autotuned_kernel_only_the_winner_is_listed(capsys):
    listings = read("triton-3.6-h200")
    assert sorted(str(listing.chosen) for listing in listings) == ["False", "None", "True"]
    disasm.print_listings(listings)
    output = capsys.readouterr().out
    assert output.count("double  [") == 1
    assert output.count("double BLOCK=") == 2
    assert "tuned.py:12  values = tl.load(" in output
    assert "\ntriton/language/standard.py:" in output


def test_names_and_source_cannot_drive_the_terminal(capsys):
    files = {"a.sass": (SOURCES / "cuda-13.0-source" / "source.sass").read_text().replace("crowded", "\x1b]0;x\x07")}
    disasm.print_listings(gather.listings(files, lambda place: ("a.cu", "\x1b]0;y\x07")))
    output = capsys.readouterr().out
    assert ("?]0;x?" in output, "?]0;y?" in output, "\x1b" in output) == (True, True, False)


def test_only_sources_of_the_users_own_are_read(tmp_path):
    write(tmp_path, {"src/a.cu": "one\r\n\ftwo\r\n", "cuda.h": "mine", "notes.txt": "private"})
    find = LocalSources([tmp_path], tmp_path / "src", built_elsewhere=True).find
    assert find(Source("/usr/src/app/src/a.cu", 2)) == ("a.cu", "two")
    assert find(Source("/usr/src/app/src/a.cu", 9)) is None
    assert find(Source("/usr/local/cuda/include/cuda.h", 1)) is None
    assert find(Source("notes.txt", 1)) is None


def bundle(entries):
    offset = 32 + sum(24 + len(name) for name in entries)
    head = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(entries))
    for name, code in entries.items():
        head += struct.pack("<QQQ", offset, len(code), len(name)) + name
        offset += len(code)
    return head + b"".join(entries.values())


def test_code_objects_are_taken_from_every_bundle(tmp_path):
    host, device = b"host-x86_64-unknown-linux--", b"hipv4-amdgcn-amd-amdhsa--gfx942"
    parts = [bundle({host: b"\x7fELF host", device: code}) for code in (b"\x7fELF one", b"\x7fELF two")]
    write(tmp_path, {"app": b"\x7fELF" + b"".join(parts) + b"__CLANG_OFFLOAD_BUNDLE__\x01", "small": b"CCOB\x02\0\1\0"})
    assert bundles.code_objects(tmp_path / "app") == [b"\x7fELF one", b"\x7fELF two"]
    with pytest.raises(InputError, match="compressed"):
        bundles.code_objects(tmp_path / "small")
