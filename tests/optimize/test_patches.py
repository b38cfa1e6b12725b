"""The edits that `try` proposes, on awkward source, as the target joins them and as git applies them."""

import ast
import shutil
import subprocess
import textwrap

import pytest

from chisel.optimize import fixes
from chisel.optimize.program.python_file import PythonFile
from chisel_agent.steps.workspace_copy import WorkspaceCopy
from support import write


def edits_of(content, names):
    """Takes every change, except at calls that are not of `model` or of what the fix is about."""
    file, found = PythonFile("train.py", content, is_script=True), []
    for name in names.split():
        for change in fixes.BUILT_IN[name].propose(file, "cuda"):
            is_of_a_model = name in ("bf16", "compile", "cuda_graphs", "channels_last") and hasattr(
                change.site, "typed"
            )
            if not is_of_a_model or "model" in change.site.typed:
                found += [(start, end, text.replace("{workers}", "8")) for start, end, text in change.edits or ()]
    return {"train.py": found}


def patched(folder, source, names):
    content = source if isinstance(source, bytes) else source.encode()
    write(folder / "workspace", {"train.py": content})
    copy = WorkspaceCopy(str(folder / "workspace"), str(folder / "copy"))
    copy.prepare(edits_of(content, names))
    result = (folder / "copy/train.py").read_bytes()
    ast.parse(result)
    return result if isinstance(source, bytes) else result.decode()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("DataLoader(data)", "DataLoader(data, num_workers=8, pin_memory=True)"),
        ("DataLoader((data))", "DataLoader((data), num_workers=8, pin_memory=True)"),
        ("DataLoader(data, 4,)", "DataLoader(data, 4, num_workers=8, pin_memory=True,)"),
        ("DataLoader(data, num_workers = 0, pin_memory=False)", "DataLoader(data, num_workers = 8, pin_memory=True)"),
        ("DataLoader(data, num_workers=args.j)", "DataLoader(data, num_workers=max(args.j, 8), pin_memory=True)"),
        ("DataLoader(data, **options)", 'DataLoader(data, **{**options, "num_workers": 8, "pin_memory": True})'),
        (
            "DL(größe,\n   shuffle=True)  # DL(x)",
            "DL(größe,\n   shuffle=True, num_workers=8, pin_memory=True)  # DL(x)",
        ),
        (
            "data.DataLoader(\n    train,  # all of it\n    shuffle=True,  # why\n)",
            "data.DataLoader(\n    train,  # all of it\n    shuffle=True,  # why\n    num_workers=8,\n    pin_memory=True,\n)",
        ),
        (
            "DL(\n    train,\n    sampler=Sampler(\n        train)\n)",
            "DL(\n    train,\n    sampler=Sampler(\n        train),\n    num_workers=8,\n    pin_memory=True\n)",
        ),
        ("DL(\n    train  # all of it\n)", "DL(\n    train, num_workers=8, pin_memory=True  # all of it\n)"),
        ("DataLoader(data, 4, True, None, None, 0)", None),
        ("DataLoader(*arguments)", None),
        ("DataLoader(data, **first, **second)", None),
        ("DataLoader(x for x in data)", None),
        ("print('DataLoader(data)')", None),
    ],
)
def test_keywords_are_set_however_the_call_is_written(tmp_path, before, after):
    head = "from torch.utils import data\nfrom torch.utils.data import DataLoader as DL\nloader = "
    assert patched(tmp_path, head + before, "loader_workers") == head + (after or before)


def test_autocast_takes_in_the_loss_and_keeps_comments_tabs_and_the_alias(tmp_path):
    source = "import torch as th\nfor x in xs:\n\t# forward\n\tout = model(\n\t\tx)  # both\n\tloss = f(out)\n\tloss.backward()\n"
    wanted = source.replace(
        "\tout = model(\n\t\tx)", '\twith th.autocast("cuda", dtype=th.bfloat16):\n\t\tout = model(\n\t\t\tx)'
    )
    assert patched(tmp_path, source, "bf16") == wanted.replace("\tloss = ", "\t\tloss = ")


@pytest.mark.parametrize(
    "line", ["model(x).sum().backward()", 'model("""a\nb""")', "a = 1; model(x)", "if model(x): pass"]
)
def test_autocast_is_not_written_where_it_would_change_more(tmp_path, line):
    assert patched(tmp_path, f"import torch\n{line}\n", "bf16") == f"import torch\n{line}\n"


def test_all_fixes_join_in_one_file_and_import_torch_once(tmp_path):
    source = """import os
os.environ["CUDA_VISIBLE_DEVICES"] = "0"
from torch import nn, optim
from torch.cuda import empty_cache
model = Net()
opt = optim.AdamW(model.parameters(), foreach=True)
# Train.
for epoch in range(3):
    for x in loader:
        x = x.to(device)
        loss = model(x)
        empty_cache()
        if epoch: empty_cache()
        print(loss.to("cpu"))
"""
    assert (
        patched(tmp_path, source, "no_empty_cache bf16 tf32 channels_last fused_optimizer non_blocking compile")
        == """import os
os.environ["CUDA_VISIBLE_DEVICES"] = "0"
from torch import nn, optim
from torch.cuda import empty_cache
import torch

torch.set_float32_matmul_precision("high")
model = Net()
opt = optim.AdamW(model.parameters(), foreach=False, fused=True)
model.to(memory_format=torch.channels_last)
model.compile()
# Train.
for epoch in range(3):
    for x in loader:
        x = x.to(device, non_blocking=True)
        with torch.autocast("cuda", dtype=torch.bfloat16):
            loss = model(x)
        print(loss.to("cpu"))
"""
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("if torch.cuda.is_available():\n    DROP\nstep()", "step()"),
        ("step()\nif (\n    i % 10 == 0\n):\n    DROP  # to be safe", "step()"),
        ("if full():\n    DROP\nstep()", "if full():\n    pass\nstep()"),
        ("if n := i:\n    DROP\nstep()", "if n := i:\n    pass\nstep()"),
        ("if i:\n    DROP\nelse:\n    step()\nlog()", "if i:\n    pass\nelse:\n    step()\nlog()"),
        ("if i:\n    step()\nelif j:\n    DROP\nlog()", "if i:\n    step()\nelif j:\n    pass\nlog()"),
        ("if i:\n    step()\nelse:\n    DROP\nlog()", "if i:\n    step()\nelse:\n    pass\nlog()"),
        ("if i:\n    gc.collect()\n    DROP\nstep()", "if i:\n    gc.collect()\nstep()"),
        ("if i: DROP; step()\nlog()", "if i: pass; step()\nlog()"),
        ("if i:\n    DROP", "if i:\n    pass"),
        ("DROP\nif i: DROP", "pass\nif i: pass"),
        ("DROP\ntorch.mps.empty_cache()", "pass\npass"),
        ("if torch.cuda.is_available() and (i + 1) % 10 == 0:\n    DROP\nstep()", "step()"),
        ("if await full:\n    DROP\nstep()", "if await full:\n    pass\nstep()"),
        ("if i:\n    DROP\n    # gc.collect()\nstep()", "if i:\n    pass\n    # gc.collect()\nstep()"),
        ("step()\n(\n    DROP\n)\nif i:\n    (DROP\n    )\nlog()", "step()\nlog()"),
    ],
)
def test_a_dropped_call_takes_its_guard_along_and_leaves_no_block_empty(tmp_path, before, after):
    def loop(body):
        body = textwrap.indent(body.replace("DROP", "torch.cuda.empty_cache()"), "    ")
        return f"import torch\nfor i in range(9):\n{body}\n"

    assert patched(tmp_path, loop(before), "no_empty_cache") == loop(after)


def test_a_model_is_compiled_once_and_only_where_it_exists(tmp_path):
    stepping = (
        "import torch\ndef step(model, x):\n    return model(x)\ndef main():\n    model = Net()\n    step(model, x)"
    )
    assert patched(tmp_path, stepping, "compile") == stepping.replace("Net()\n", "Net()\n    model.compile()\n")
    epoch = stepping.replace("    return model(x)", "    for one in x:\n        model(one)")
    assert patched(tmp_path, epoch, "compile") == epoch.replace("Net()\n", "Net()\n    model.compile()\n")
    each = "import torch\nfor model in models:\n    model(x)\n"
    assert patched(tmp_path, each, "compile") == each
    rebuilt = "import torch\nfor seed in seeds:\n    model = Net()\n    model(x)\n"
    assert patched(tmp_path, rebuilt, "compile") == rebuilt.replace("Net()\n", "Net()\n    model.compile()\n")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("    if count > 1:\n        model = DataParallel(model)\n", ""),
        ("", "def export():\n    model = Net()\n    torch.onnx.export(model)\nnet = Net()\ntrain(net)\n"),
    ],
)
def test_an_assignment_that_does_not_lead_to_the_loop_gets_no_edit(tmp_path, before, after):
    source = f"import torch\ndef train(model):\n{before}    for x in data:\n        model(x)\n{after}"
    assert patched(tmp_path, source, "compile") == source.replace("    for x", "    model.compile()\n    for x")


@pytest.mark.parametrize(
    ("later", "is_edited"),
    [
        ("        self.model = DDP(self.model)\n", True),
        ("        if count > 1:\n            self.model = DDP(self.model)\n", False),
        ("    def reload(self):\n        self.model = load()\n", False),
    ],
)
def test_a_trainers_model_is_compiled_after_the_assignment_that_always_comes_last(tmp_path, later, is_edited):
    start = f"class Trainer:\n    def __init__(self, net):\n        self.model = net.to(0)\n{later}"
    step = "    def step(self, x):\n        return self.model(x)\n"
    assert patched(tmp_path, start + step, "compile") == start + "        self.model.compile()\n" * is_edited + step


def test_two_fixes_each_add_a_line_to_a_call_without_a_last_comma(tmp_path):
    source = "from transformers import TrainingArguments\r\nTrainingArguments(\r\n\t'out'\r\n)\r\n"
    wanted = source.replace("'out'", "'out',\r\n\tbf16=True,\r\n\ttorch_compile=True")
    assert patched(tmp_path, source, "bf16 compile") == wanted


def test_a_module_that_loops_over_itself_with_no_trainer_is_compiled_before_that():
    source = "class Net(Module):\n    def fit(self, data):\n        for x in data: self(x)\n"
    (change,) = fixes.BUILT_IN["compile"].propose(PythonFile("train.py", source.encode()), "cuda")
    assert [edit.text for edit in change.edits] == ["        self.compile()\n"]


@pytest.mark.parametrize("fit", ["trainer.fit(net, data)", "L.Trainer().fit(datamodule=data, model=net)"])
def test_a_lightning_module_that_calls_itself_is_compiled_before_it_is_fitted(fit):
    source = f"class Net(Module):\n    def training_step(self, x):\n        for one in x: self(one)\nscaler.fit(rows)\n{fit}\n"
    changes = fixes.BUILT_IN["compile"].propose(PythonFile("train.py", source.encode()), "cuda")
    (edits,) = (one.edits for one in changes if one.site.typed == "self")
    assert edits == [(source.index(fit), source.index(fit), "net.compile()\n")]


def test_libraries_get_their_own_arguments(tmp_path):
    source = "import lightning as L\nfrom transformers import Trainer, TrainingArguments as A\nL.Trainer()\nTrainer(args=A('out'))\n"
    lines = patched(tmp_path, source, "bf16 cudnn_benchmark compile").split("\n")
    assert lines[-3:-1] == [
        'L.Trainer(precision="bf16-mixed", benchmark=True)',
        "Trainer(args=A('out', bf16=True, torch_compile=True))",
    ]


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize(
    "content",
    [
        "\ufeffimport torch\r\n\r\nfor ä in b:\r\n    ö = 'ß'; Adam(ö)\r\n    y = model(ä)".encode(),
        "# coding: latin-1\nimport torch\n\x0c\nname = 'é'; Adam(p)\ny = model(x)\n".encode("latin-1"),
    ],
)
@pytest.mark.parametrize("name", ["train.py", 'src/my "ü" model.py'])
def test_git_applies_the_patch_and_gets_the_bytes_that_were_measured(tmp_path, content, name):
    wanted = patched(tmp_path, content, "bf16 fused_optimizer")
    assert wanted.count(b"\r\n") in (0, wanted.count(b"\n")) and b"fused=True)" in wanted and b"autocast" in wanted
    copy = WorkspaceCopy(str(tmp_path / "workspace"), str(tmp_path / "copy"))
    write(
        tmp_path / "project",
        {name: content, "fixes.patch": copy.patch(edits_of(content, "bf16 fused_optimizer"), {"train.py": name})},
    )
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)  # the project lies below a repository's root
    subprocess.run(["git", "apply", "fixes.patch"], cwd=tmp_path / "project", check=True, capture_output=True)
    assert (tmp_path / "project" / name).read_bytes() == wanted


def test_a_trials_writes_reach_neither_the_workspace_nor_the_next_trial(tmp_path):
    workspace, folder = tmp_path / "workspace", tmp_path / "copy"
    write(workspace, {"data/rows.csv": "1\n", "model.pt": "old"})
    (workspace / "latest.pt").symlink_to(workspace / "model.pt")
    copy = WorkspaceCopy(str(workspace), str(folder))
    copy.prepare({})
    write(folder, {"latest.pt": "new", "out/checkpoint": "x"})
    shutil.rmtree(folder / "data")
    assert (workspace / "model.pt").read_text() == "old"
    copy.prepare({})
    kept = {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*") if path.is_file()}
    assert kept == {"data/rows.csv": "1\n", "model.pt": "old", "latest.pt": "old"}


def test_a_banner_of_comment_signs_is_no_trouble(tmp_path):
    rest = f"\n{'#' * 79}\n{'#' * 79}\nprint(out)\n"
    assert patched(tmp_path, f"import torch\nout = model(x)\n{rest}", "bf16").endswith(f"    out = model(x)\n{rest}")


def test_a_helper_that_may_copy_back_stays_blocking(tmp_path):
    source = "import torch\ndef move(x, device):\n    return x.to(device)\ndef train(device):\n    for x in xs:\n        f(x.to(device))\n"
    assert patched(tmp_path, source, "non_blocking") == source.replace("(device))", "(device, non_blocking=True))")
