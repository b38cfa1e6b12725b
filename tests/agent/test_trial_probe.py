"""Single trials of `try`, with the real PyTorch on the CPU."""

import json

import pytest

from chisel_agent.steps.try_fixes import agreement
from support import lines, write
from support.trial_server import TrialServer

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


@pytest.fixture(scope="module")
def trial_server(needs_torch):
    started = TrialServer(lines.python_with_torch(), lines.PROBES)
    yield started
    started.close()


@pytest.fixture
def trial(tmp_path, trial_server):
    def run(program, **more):
        order = {"overrides": {}, "other_seed": False, "weight_bits": None, "is_survey": True, "seconds": 0}
        order |= {"epochs": None, "steps": None, "script_names": ["train.py"]}
        order |= {"may_train": "backward" in program, "may_compile": "compile" in program, "is_training": False}
        order |= {"root": str(tmp_path), "report": str(tmp_path / "report.json"), **more}
        write(tmp_path, {"train.py": program, "order.json": json.dumps(order)})
        (tmp_path / "report.json").unlink(missing_ok=True)
        return trial_server.run(tmp_path)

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


@pytest.mark.parametrize(("calls", "is_uneven"), [("4", False), ("1 + (step % 5 == 0)", False), ("1 + step % 4", True)])
def test_steps_of_many_lengths_are_noticed(trial, calls, is_uneven):
    forward = f"lambda batch: sum(model(batch) for _ in range({calls}))"
    assert trial(training(forward=forward))["survey"]["is_uneven"] == is_uneven


def test_gradients_are_sampled_before_an_optimizer_overwrites_them(trial):
    first, second = (trial(training(arguments=one))["results"] for one in ("foreach=True", "fused=True"))
    assert agreement.Reference(first, first, pytest.fail).check(second, "fp32").is_right and first["gradients"][0]


def test_a_second_models_lost_precision_is_seen(trial):
    program = """import torch
encoder, head = torch.nn.Linear(8, 8), torch.nn.Linear(8, 1)
torch.nn.init.constant_(head.bias, 2000)
for _ in range(12):
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, enabled=ROUNDS):
        head(encoder(torch.randn(64, 8)))
"""
    exact, rounded = (trial(program.replace("ROUNDS", one))["results"] for one in ("False", "True"))
    assert agreement.Reference(exact, exact, pytest.fail).check(rounded, "bf16").is_right is False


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


EPOCHS = """import time, torch
model = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
loader, held_out = (torch.utils.data.DataLoader(torch.ones(count, 2)) for count in (10, 3))
for epoch in range(EPOCHS):
    for x in loader:
        model(x).sum().backward()
        optimizer.step()
    list(held_out)
    time.sleep(0.5)
"""


def test_short_epochs_are_timed_whole_with_what_happens_between_them(trial):
    assert trial(EPOCHS.replace("EPOCHS", "9"))["has_short_epochs"]
    report = trial(EPOCHS.replace("EPOCHS", "9"), is_survey=False, epochs=0)
    assert report["step_s"] >= 0.05 and (report["epochs"], len(report["results"]["losses"][0])) == (1, 31)
    assert len(trial(EPOCHS.replace("EPOCHS", "9"), is_survey=False, epochs=3)["results"]["losses"][0]) == 51
    assert "step_s" not in trial(EPOCHS.replace("EPOCHS", "3"), is_survey=False, epochs=0)


@pytest.mark.parametrize(("batches", "losses"), [(10, 11), (6, None)])
def test_with_too_few_epochs_no_end_of_one_is_timed(trial, batches, losses):
    program = EPOCHS.replace("EPOCHS", "3").replace("(10,", f"({batches},")
    report = trial(program, is_survey=False, seconds=100)
    assert (len(report["results"]["losses"][0]) if "step_s" in report else None) == losses


def test_a_faster_version_that_reaches_the_end_of_a_long_epoch_is_not_timed_across_it(trial):
    report = trial(EPOCHS.replace("EPOCHS", "3"), is_survey=False, seconds=100)
    assert report["is_stopped"] and len(report["results"]["losses"][0]) == 11


def test_epochs_of_few_steps_are_timed_whole_wherever_a_version_begins_to_be_timed(trial):
    report = trial(EPOCHS.replace("EPOCHS", "9").replace("(10,", "(8,"), is_survey=False)
    assert (report["epochs"], report["steps"], len(report["results"]["losses"][0])) == (1, 8, 25)


def test_an_epoch_of_accumulated_batches_is_as_long_as_its_steps(trial):
    program = (
        EPOCHS.replace("EPOCHS", "1").replace("(10,", "(100_000,").replace("x in loader", "n, x in enumerate(loader)")
    )
    program = program.replace("        optimizer.step()", "        if n % 10 == 9: optimizer.step()")
    clock = "import itertools, time\ntime.time = itertools.count(0, STEP_S).__next__\n"  # each reading adds so much
    assert [trial(clock.replace("STEP_S", one) + program)["has_short_epochs"] for one in ("1e-5", "1e-4")] == [
        True,
        False,
    ]


def test_a_loader_that_is_begun_again_for_each_step_is_timed_through(trial):
    program = EPOCHS.replace("EPOCHS", "30").replace("x in loader", "x in [next(iter(loader))]").replace("0.5", "0")
    report = trial(program, is_survey=False, seconds=100)
    assert report["step_s"] > 0 and len(report["results"]["losses"][0]) == 30


def test_a_loader_that_is_never_begun_again_is_not_waited_for(trial):
    program = EPOCHS.replace("EPOCHS", "1").replace("x in loader", "x in __import__('itertools').cycle(loader)")
    assert "step_s" not in trial(program, is_survey=False, epochs=0)


GENERATING = """import time, torch
class Model(torch.nn.Linear):
    planned = set()
    def forward(self, input_ids, mask=None):
        if (length := len(self.tokens)) not in self.planned:
            self.planned.add(length), time.sleep(0.2)
        return super().forward(input_ids) * (DECODING if length else 1)
    def generate(self):
        self.tokens = []
        for _ in range(12):
            self.tokens.append(self(input_ids=torch.ones(16), mask=MASK))
model = Model(16, 16)
for _ in range(3):
    model.generate()
"""


def generating(decoding="1", mask="None"):
    return GENERATING.replace("DECODING", decoding).replace("MASK", mask)


def test_the_first_calls_of_generate_which_meet_each_length_anew_are_not_timed(trial):
    assert trial(generating())["has_short_epochs"]
    report = trial(generating(), is_survey=False, epochs=0)
    assert report["epochs"] == 1 and report["step_s"] < 0.2  # which each step of the first call sleeps


def test_a_shorter_text_is_timed_as_if_it_were_as_long_as_the_originals(trial):
    clock = "import time\nnow = [0]\ntime.time, time.sleep = lambda: now[0], lambda seconds: now.append(now.pop() + seconds)\n"
    program = clock + generating("time.sleep(0.01) or 1").replace(
        "model.generate()", "time.sleep(0.3), model.generate()"
    )
    original = trial(program, is_survey=False, epochs=1)
    shorter = trial(program.replace("range(12)", "range(6)"), is_survey=False, epochs=1, steps=original["steps"])
    assert [original["step_s"], shorter["step_s"]] == pytest.approx([(0.3 + 11 * 0.01) / 12] * 2)


def test_a_loop_that_follows_one_call_of_generate_is_not_waited_out(trial):
    program = generating().replace("range(3)", "range(1)").replace("range(12)", "range(5)")
    program += "for _ in range(500):\n    model(torch.ones(16))\nraise SystemExit('it was not stopped')\n"
    assert "step_s" not in trial(program, is_survey=False, epochs=0)
    report = trial(program, is_survey=False)
    assert report["step_s"] > 0 and not report["is_first_generation"]


def test_a_function_of_the_users_named_generate_is_a_plain_loop(trial):
    program = generating().partition("for _ in range(3)")[0] + "model.tokens = []\n"
    program += "def generate(model):\n    for _ in range(12): model(torch.ones(16))\ngenerate(model)\n"
    assert not trial(program)["has_short_epochs"]


def test_the_step_of_an_encoder_and_decoder_is_a_token(trial):
    program = generating().replace("self.tokens = []", "self.tokens = []; self.encoder(torch.ones(2))")
    parts = "model.encoder, model.config = torch.nn.Linear(2, 2), type('Config', (), {'is_encoder_decoder': True})"
    report = trial(program.replace("Model(16, 16)", f"Model(16, 16)\n{parts}"), is_survey=False, epochs=0)
    assert (report["steps"], len(report["results"]["decoded"])) == (12, 3)


def test_a_model_that_only_made_the_features_is_freed_and_lends_no_rounding(trial):
    before = """import weakref
model(torch.ones(1, 1, 2, 2))
encoder = torch.nn.Linear(2, 2).bfloat16()
encoder(torch.ones(2).bfloat16())
encoder = weakref.ref(encoder)
assert encoder() is None"""
    assert trial(training(before))["survey"]["rounding"] is None


def test_the_survey_names_the_files_that_were_loaded_also_when_the_program_ends_first(trial, tmp_path):
    write(tmp_path, {"engine.py": training().replace("range(12)", "range(5)"), "evaluate.py": ""})
    report = trial("import engine")
    assert (report["is_stopped"], report["survey"]["files"]) == (False, ["engine.py", "train.py"])


def test_another_cache_is_the_same_batch_and_its_decoding_is_compared(trial):
    first, masked, wrong = (
        trial(one)["results"] for one in (generating(), generating(mask="torch.ones(3)"), generating(decoding="2"))
    )
    reference = agreement.Reference(first, first, pytest.fail)
    assert [reference.check(one, "tf32").is_right for one in (masked, wrong)] == [True, False]


@pytest.mark.parametrize("step", ["optimizer.step(closure)", "closure()"])
def test_gradients_are_sampled_with_a_closure_or_no_optimizer(trial, step):
    program = f"""import torch
model = torch.nn.Linear(2, 1).bfloat16()
optimizer = {"torch.optim.SGD(model.parameters(), 0.01)" if "step" in step else None}
def closure():
    model(torch.tensor([2.0, 3.0]).bfloat16()).sum().backward()
for _ in range(12):
    {step}
"""
    report = trial(program)
    assert (report["results"]["gradients"], report["survey"]["rounding"]) == ([[2, 3, 1]], "bf16")


def test_a_compiled_call_of_the_model_is_still_a_step(trial):
    program = """import torch
class Model(torch.nn.Linear):
    def forward(self, input): return input @ self.weight
model = Model(2, 2)
model(torch.ones(2))
decode = torch.compile(model.__call__, backend="eager", fullgraph=True)
for _ in range(30):
    decode(input=torch.ones(2))
"""
    assert trial(program, is_survey=False)["step_s"] > 0


@pytest.mark.parametrize(("replays", "calls"), [(30, 0), (3, 30)])
def test_the_replay_of_a_graph_is_the_step_until_the_model_is_called_again(trial, replays, calls):
    program = """import torch
class Graph(torch.cuda.CUDAGraph):
    __new__, __init__, __del__ = lambda kind: object.__new__(kind), lambda self: None, lambda self: None
    _tracker = None
torch.cuda.CUDAGraph.__base__.replay = lambda self: None
model, graph = torch.nn.Linear(2, 2), Graph()
for _ in range(4):
    model(torch.ones(2))
for _ in range(REPLAYS):
    graph.replay()
for _ in range(CALLS):
    model(torch.ones(2)), graph.replay(), graph.replay()
"""
    report = trial(program.replace("REPLAYS", str(replays)).replace("CALLS", str(calls)))
    assert report["is_stopped"] and bool(report["survey"]["sites"]) == bool(calls)


def test_while_inference_is_timed_only_the_models_own_class_is_hooked(trial):
    program = """import torch
model = torch.nn.Sequential(torch.nn.Linear(2, 2))
for step in range(30):
    model(torch.ones(2))
    assert ("chisel" in torch.nn.Module.__call__.__code__.co_filename) == (step < 2)
"""
    assert trial(program, is_survey=False)["is_stopped"]


TRANSFORMS = """import torch
class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 40
    def __getitem__(self, index):
        sample = torch.nn.Identity()(torch.ones(2))
        return sample, torch.nn.Module.__call__.__module__
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for batch, (owner,) in torch.utils.data.DataLoader(Samples(), num_workers=1):
    print(owner, file=open("owners", "a"), flush=True)
    model(batch).sum().backward()
    optimizer.step()
"""


def test_a_loaders_worker_does_not_pay_for_the_hook_on_modules(trial, tmp_path):
    """It would slow an original with one worker, and hardly the patched program with many, and so inflate the gain."""
    assert "step_s" in trial(TRANSFORMS, is_survey=False)
    assert set((tmp_path / "owners").read_text().split()) == {"torch.nn.modules.module"}


@pytest.mark.parametrize("update", ["pass", "output.sum().backward(); optimizer.step()"], ids=["inference", "training"])
def test_a_transform_with_parameters_is_not_the_model_wherever_it_runs(trial, update):
    program = f"""import torch
model = torch.nn.Linear(2, 1)
{"" if update == "pass" else "optimizer = torch.optim.SGD(model.parameters(), 0.01)"}
norm = torch.nn.LayerNorm(2).requires_grad_(False)
collate = lambda samples: torch.stack([norm(sample) for sample in samples])
for batch in torch.utils.data.DataLoader(torch.rand(160, 2), 4, collate_fn=collate, num_workers=WORKERS):
    output = model(batch)
    {update}
"""
    alone, with_a_worker = (trial(program.replace("WORKERS", count)) for count in "01")
    assert [site["names"] for site in alone["survey"]["sites"]["fp32_model"]] == [["model"]]
    assert alone["results"] == with_a_worker["results"]
