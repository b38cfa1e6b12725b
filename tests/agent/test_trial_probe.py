"""Single trials of `try`, with the real PyTorch on the CPU."""

import json
import os
import subprocess

import pytest

from chisel_agent.steps.try_fixes import agreement
from support import lines, write

TRAINING = """import torch
model = torch.nn.Sequential(torch.nn.LazyConv2d(2, 1), torch.nn.Flatten(), torch.nn.Linear(8, 2))
BEFORE
optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, nesterov=True, ARGUMENTS)
forward = FORWARD
for step in range(12):
    optimizer.zero_grad()
    forward(torch.randn(4, 1, 2, 2)).sum().backward()
    optimizer.step()
"""


@pytest.fixture
def trial(tmp_path, needs_torch):
    def run(program, **more):
        order = {"overrides": {}, "other_seed": False, "weight_bits": None, "is_survey": True, "seconds": 0}
        order |= {"may_train": "backward" in program, "may_compile": "compile" in program, "is_training": False}
        order |= {"root": str(tmp_path), "report": str(tmp_path / "report.json"), **more}
        write(tmp_path, {"train.py": program, "order.json": json.dumps(order)})
        env = {**os.environ, "PYTHONPATH": str(lines.PROBES / "torch_site"), "CHISEL_TRIAL": "order.json"}
        done = subprocess.run(
            [lines.python_with_torch(), "train.py"], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return json.loads((tmp_path / "report.json").read_text())

    return run


def training(before="model(torch.ones(1, 1, 2, 2))", arguments="", forward="model"):
    return TRAINING.replace("BEFORE", before).replace("ARGUMENTS", arguments).replace("FORWARD", forward)


def test_an_evaluation_before_the_optimizer_is_not_the_step(trial):
    before = "with torch.no_grad(): [model(torch.ones(1, 1, 2, 2)) for _ in range(30)]\n"
    before += (
        "if hasattr(torch.backends.cuda.matmul, 'fp32_precision'): torch.backends.cuda.matmul.fp32_precision = 'tf32'"
    )
    report = trial(training(before))
    (site,) = report["survey"]["sites"]["fp32_model"]
    assert (report["is_training"], site["line"], site["names"], site["gives_tensor"]) == (
        True,
        9,
        ["forward", "model"],
        True,
    )


def test_a_program_that_compiles_a_function_around_its_model_still_runs(trial):
    forward = "torch.compile(lambda x: model(x.to('cpu')), backend='eager', fullgraph=True)"
    assert "eager_model" not in trial(training(forward=forward))["survey"]["sites"]


def test_gradients_are_sampled_before_an_optimizer_overwrites_them(trial):
    first, second = (trial(training(arguments=one))["results"] for one in ("foreach=True", "fused=True"))
    assert agreement.Reference(first, first, None).check(second, "fp32").is_right and first["gradients"][0]


def test_a_second_models_lost_precision_is_seen(trial):
    program = """import torch
encoder, head = torch.nn.Linear(8, 8), torch.nn.Linear(8, 1)
torch.nn.init.constant_(head.bias, 2000)
for _ in range(12):
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, enabled=ROUNDS):
        head(encoder(torch.randn(64, 8)))
"""
    exact, rounded = (trial(program.replace("ROUNDS", one))["results"] for one in ("False", "True"))
    assert agreement.Reference(exact, exact, None).check(rounded, "bf16").is_right is False


def test_a_dataset_with_its_own_generator_gets_no_workers_written(trial):
    before = """import random, time
class Noisy(torch.utils.data.Dataset):
    def __init__(self): self.transforms = [random.Random(0)]
    def __len__(self): return 99
    def __getitem__(self, index): return time.sleep(0.2) or 0
batches = iter(torch.utils.data.DataLoader(Noisy()))
model(torch.ones(1, 1, 2, 2))"""
    (site,) = trial(training(before, forward="lambda x: model(x + next(batches))"))["survey"]["sites"]["waits_for_data"]
    assert (site["line"], site["names"]) == (8, []) and "random generator" in site["obstacle"]
