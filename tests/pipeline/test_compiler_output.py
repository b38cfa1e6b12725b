"""What a build printed."""

import shutil

import pytest

from chisel.analysis.causes import build
from chisel.pipeline.build import compiler_output
from support.laptop import NVIDIA_TOOLS

# As nvcc 13 and gcc 12 print them.
WARNINGS = """\
w.cu(2): warning #177-D: variable "unused" was declared but never referenced
  __attribute__((global)) void k(){int unused;}
                                       ^

Remark: The warnings can be suppressed with "-diag-suppress <warning-number>"

w.cu: In function 'int main()':
w.cu:3:28: warning: format '%d' expects argument of type 'int', but argument 2 has type 'double' [-Wformat=]
    3 | int main(){ printf("%d", 1.0);}
      |                     ^~~~  ~~~~~
"""
ERROR = """\
w.cu: In function 'void f()':
w.cu:9:1: error: 'x' was not declared in this scope
    9 | x;
      | ^
"""


@pytest.mark.parametrize("at_once", [True, False])
def test_warnings_are_counted_and_everything_else_is_shown(at_once):
    folder, text = compiler_output.WarningFolder(), f"make all\n{WARNINGS}{ERROR}{WARNINGS}done\n"
    shown = "".join(map(folder.fold, [text] if at_once else text.splitlines(keepends=True)))
    assert (shown, folder.count) == (f"make all\n{ERROR}done\n", 4)


@pytest.mark.parametrize(
    ("output", "said"),
    [
        ("/usr/local/cuda/bin/nvcc -G -o k k.cu", ["-G", "default architecture"]),
        ("nvcc $FLAGS k.cu", []),
        ("nvcc a.o b.o", []),
        ("nvcc k.cu -gencode arch=compute_86,code=sm_86", ["sm_86"]),
        ("nvcc -gencode arch=compute_80,code=sm_80 -gencode arch=compute_90a,code=sm_90a k.cu", []),
        ("nvcc -arch=native k.cu && cmake -G Ninja", []),
        ("nvcc warning : Support for sm_52 is deprecated", []),
    ],
)
def test_flags_that_spoil_a_profile_are_noticed(output, said):
    flags = " ".join(compiler_output.NVCC_COMMAND.findall(output))
    finding = build.wrong_architecture(flags, "sm_90")
    warnings = compiler_output.debug_warnings(flags) + ([finding.evidence] if finding else [])
    assert [word in warning for word, warning in zip(said, warnings, strict=True)] == [True] * len(said)


@pytest.mark.skipif(not shutil.which("c++"), reason="the compiler's stand-in needs a C++ compiler")
def test_a_profile_counts_the_warnings_and_names_a_debug_build(local):
    local.install(*NVIDIA_TOOLS)
    local.write({"k.cu": '#warning "never mind"\nint main() {}\n'})
    said = local.chisel("profile", "--nsys", "-f", "k.cu", "--cflags=-G").stderr
    assert ("1 warning;" in said, "never mind" in said, "built with -G" in said) == (True, False, True)


@pytest.mark.parametrize(
    "after", ["  error: it failed\n", '\n  File "setup.py"\n', "a.cu(1): error: see b.h:4: warning\n"]
)
def test_an_error_after_a_warning_is_shown(after):
    assert compiler_output.WarningFolder().fold(WARNINGS + after) == after.lstrip("\n")
