"""The search of `try`, over a made-up program whose step and results each fix changes in a known way."""

import contextlib
import json
import math
import random

import pytest

from chisel_agent.steps.try_fixes import agreement, search
from chisel_agent.steps.try_fixes.trial import Trial
from support import write


def fix(name, rounding=None, **more):
    """Its edit puts its name into the file, which is how the made-up program sees it."""
    change = {"file": "train.py", "line": 1, "text": "", "site": None, "edits": [[0, 0, f"{name}\n"]]}
    facts = {"name": name, "title": name, "symptom": "slow", "rounding": rounding, "changes": [change]}
    return {"compiles": False, "unless": [], "replaces": None, "overrides": {}, "caution": None, **facts, **more}


@pytest.fixture
def searched(tmp_path, monkeypatch):
    def run(fixes, effects, budget_s=1000, original=lambda order: {}):
        """An effect has a `gain`, an `error` of the outputs, a `problem`, or a `batch`, or is a function that gives them."""
        chance, clock = random.Random(0), [0.0]

        def trial(trials, edits, limit_s, **order):
            names = [text.strip() for _, _, text in edits.get("train.py", ())] + list(order["overrides"])
            own = [
                original({**trials.facts, **order}),
                *(effects[name]() if callable(effects[name]) else effects[name] for name in names),
            ]
            trials.count, clock[0] = trials.count + 1, clock[0] + 10
            step_s = 0.1 * chance.gauss(1, 0.002) / math.prod(one.get("gain", 1) for one in own)
            outputs = [[1 + sum(one.get("error", 0) for one in own)]]
            results = {"batch": sum(one.get("batch", 0) for one in own), "outputs": outputs, "losses": [[2.0]]}
            report = {"step_s": step_s, "lasting_from": sum(one.get("startup", 0) for one in own), "prefetched": 0}
            report["results"] = {**results, "is_random": own[0].get("is_random")}
            site = {
                "file": "train.py",
                "line": 1,
                "names": None,
                "library": None,
                "gives_tensor": False,
                "obstacle": None,
            }
            report.update(is_training=True, epochs=0, has_short_epochs=own[0].get("has_short_epochs", False))
            report.update(steps=20, is_first_generation=own[0].get("is_first_generation", False))
            report["survey"] = {"uses_gpu": True, "sites": {"slow": [site]}, "files": ["train.py"]}
            report["survey"]["rounding"], report["compilations"] = own[0].get("rounding"), own[0].get("compiles", 0)
            report["survey"]["is_uneven"] = own[0].get("is_uneven", False)
            problem = next((one["problem"] for one in own if "problem" in one), None)
            return Trial(problem, report, 10, 0, 1, b"ValueError: my secret")

        write(tmp_path, {"workspace/train.py": "pass\n", "job/artifacts/.keep": ""})
        monkeypatch.chdir(tmp_path / "workspace")
        monkeypatch.setattr(search.Trials, "run", trial)
        monkeypatch.setattr(search.time, "monotonic", lambda: clock[0])
        spec = {"fixes": fixes, "job": str(tmp_path / "job"), "cwd": "", "device": "cuda", "timeout_s": None}
        spec |= {"may_train": True, "may_compile": False, "script_names": ["train.py"]}
        with contextlib.suppress(KeyboardInterrupt):
            search.Search({**spec, "budget_s": budget_s, "paths": {"train.py": "train.py"}}).run()
        found, patch = (
            json.loads((tmp_path / "job/artifacts/try.json").read_text()),
            tmp_path / "job/artifacts/fixes.patch",
        )
        added = [line[1:] for line in patch.read_text().split("\n")[2:] if line[:1] == "+"] if patch.exists() else None
        return found, {one["name"]: one for one in found.get("fixes", ())}, added

    return run


@pytest.mark.parametrize(
    ("doubt", "said"), [("is_uneven", "timed over different work"), ("is_first_generation", "its first one was timed")]
)
def test_a_doubt_about_the_timing_joins_the_caution_of_a_fix(searched, doubt, said):
    fixes, effects = [fix("good", caution="Mind this.")], {"good": {"gain": 2}}
    _, plain, _ = searched(fixes, effects)
    _, doubted, _ = searched(fixes, effects, original=lambda order: {doubt: True})
    assert plain["good"]["caution"] == "Mind this."
    assert doubted["good"]["caution"].startswith("Mind this. The program") and said in doubted["good"]["caution"]


@pytest.mark.parametrize("site", [None, {"first": 1, "last": 1, "name": "model"}])
def test_only_files_of_the_script_that_has_the_steps_are_edited(searched, site):
    setting = fix("good")
    setting["changes"][0]["site"] = site
    setting["changes"].insert(0, {**setting["changes"][0], "file": "prepare.py"})
    _, each, added = searched([setting], {"good": {"gain": 2}})
    assert (added, each["good"]["source"]["file"]) == (["good"], "train.py")


def test_a_setting_for_another_script_alone_is_not_tried(searched):
    setting = fix("good")
    setting["changes"][0]["file"] = "evaluate.py"
    _, each, added = searched([setting], {})
    assert added is None and "no safe way" in each["good"]["remark"]


def test_an_edit_that_compiled_nothing_is_not_called_useless(searched):
    _, each, _ = searched([fix("compile", compiles=True)], {"compile": {}})
    assert (each["compile"]["verdict"], "nothing was compiled" in each["compile"]["remark"]) == ("inconclusive", True)


def test_only_right_and_faster_fixes_reach_the_patch(searched):
    effects = {
        "good": {"gain": 2, "error": 0.01, "startup": 40},
        "small": {"gain": 1.04},
        "useless": {},
        "slow": {"gain": 0.5},
        "wrong": {"gain": 9, "error": 0.5},
        "nan": {"gain": 9, "error": math.nan},
        "crashes": {"problem": "crashed"},
        "hangs": {"problem": "hung"},
    }
    found, each, added = searched([*(fix(name, "bf16") for name in effects), fix("absent", symptom="other")], effects)
    assert (added, found["speedup"]) == (["good", "small"], pytest.approx(2.08, rel=0.01))
    assert [one["name"] for one in found["fixes"] if one["is_kept"]] == added and "absent" not in each
    assert [each[name]["verdict"] for name in ("wrong", "nan", "crashes", "hangs")] == ["incorrect"] * 2 + [
        "invalid"
    ] * 2
    assert each["good"]["repaid_after_steps"] == pytest.approx(800, rel=0.02)
    assert each["crashes"]["remark"] == "it crashed with ValueError" and found["trials"]["is_confirmed"]


def test_a_fix_that_should_be_exact_gets_no_room_for_rounding(searched):
    _, each, added = searched([fix("workers")], {"workers": {"gain": 2, "error": 0.001}})
    assert (each["workers"]["verdict"], added) == ("incorrect", None)


def test_dropout_widens_the_tolerance_only_by_what_another_seed_does(searched):
    def original(order):
        return {"is_random": True, "error": 0.1 if order.get("other_seed") else 0}

    effects = {"near": {"gain": 2, "error": 0.2}, "far": {"gain": 2, "error": 0.9}}
    _, each, added = searched([fix(name, "bf16") for name in effects], effects, original=original)
    assert added == ["near"] and "dropout" in each["near"]["remark"]


def test_rounding_is_not_accepted_unchecked_when_batches_never_repeat(searched):
    effects, batches = {"rounds": {"gain": 2}, "exact": {"gain": 2}}, iter(range(1000))
    _, each, added = searched(
        [fix("rounds", "bf16"), fix("exact")], effects, original=lambda order: {"batch": next(batches)}
    )
    assert added == ["exact"] and "not compared" in each["rounds"]["remark"]


def test_later_fixes_are_compared_on_the_batches_that_workers_draw(searched):
    effects = {"workers": {"gain": 2, "batch": 1, "error": 0.7}, "bf16": {"gain": 2, "error": 0.01}}
    _, each, added = searched([fix("workers"), fix("bf16", "bf16")], effects)
    assert (added, each["bf16"]["remark"]) == (["workers", "bf16"], "within bf16's rounding")


def test_a_gain_that_does_not_hold_in_fresh_runs_gives_no_patch(searched):
    gains = iter([2, 2, *[1] * 20])
    found, each, added = searched([fix("lucky")], {"lucky": lambda: {"gain": next(gains)}})
    assert (added, found["speedup"], each["lucky"]["is_kept"]) == (None, None, False)


def test_one_fix_can_replace_or_rule_out_another(searched):
    fixes = [fix("bf16"), fix("tf32", unless=["bf16"]), fix("compile"), fix("graphs", replaces="compile")]
    found, each, added = searched(fixes, {"bf16": {"gain": 2}, "compile": {"gain": 2}, "graphs": {"gain": 3}})
    assert (added, list(each), each["compile"]["is_kept"]) == (["bf16", "graphs"], ["bf16", "compile", "graphs"], False)
    assert found["speedup"] == pytest.approx(6, rel=0.01)


def test_a_fix_that_cannot_be_written_is_measured_and_placed_but_not_kept(searched):
    _, each, added = searched([fix("workers", changes=[], overrides={"forced": {}})], {"forced": {"gain": 3}})
    assert (added, each["workers"]["source"]["line"], each["workers"]["verdict"]) == (None, 1, "faster")
    assert each["workers"]["speedup"] == pytest.approx(3, rel=0.02) and "by hand" in each["workers"]["remark"]


def test_the_budget_leaves_time_to_confirm_what_is_proven(searched):
    effects = {f"fix{number}": {"gain": 2} for number in range(9)}
    found, _, added = searched(list(map(fix, effects)), effects, budget_s=146)
    assert (added, found["trials"]["count"]) == (["fix0", "fix1"], 14)
    assert found["trials"]["is_confirmed"] and not found["trials"]["is_complete"]


def test_a_control_does_not_use_up_the_time_to_confirm(searched):
    effects = {"good": {"gain": 2}, "blurs": {"gain": 2, "error": 0.2}}
    found, _, added = searched([fix("good"), fix("blurs", "bf16")], effects, 127, lambda order: {"is_random": True})
    assert added == ["good"] and found["trials"]["is_confirmed"]


@pytest.mark.parametrize(("own", "kept"), [(None, None), ("bf16", ["compile"])])
def test_a_model_in_bf16_is_held_to_that_rounding_except_by_an_exact_fix(searched, own, kept):
    effects = {name: {"gain": 2, "error": 0.02} for name in ("exact", "compile")}
    assert (
        searched([fix("exact"), fix("compile", "tf32")], effects, original=lambda order: {"rounding": own})[2] == kept
    )


def test_the_range_of_the_originals_step_is_over_all_its_trials(searched):
    speeds = iter([1, 1.25, 1.25, *[1] * 20])
    found, _, _ = searched([fix("good")], {"good": {"gain": 3}}, original=lambda order: {"gain": next(speeds)})
    steps = [found["trials"][key] for key in ("least_step_ns", "step_ns", "most_step_ns")]
    assert steps == pytest.approx([80e6, 100e6, 100e6], rel=0.01)


def test_a_program_that_never_stops_compiling_is_told_so(searched):
    def original(order):
        return {} if order.get("is_survey") else {"problem": "too_short", "compiles": 8}

    assert searched([], {}, original=original)[0]["problem"] == "recompiles"


def test_ctrl_c_keeps_what_is_proven_and_says_that_it_is_not_confirmed(searched):
    def interrupt():
        raise KeyboardInterrupt

    found, _, added = searched([fix("first"), fix("second")], {"first": {"gain": 2}, "second": interrupt})
    assert (added, found["trials"]["is_confirmed"]) == (["first"], False)


@pytest.mark.parametrize(("error", "is_kept"), [(0.24, True), (0.55, False)])
def test_a_model_that_magnifies_any_rounding_is_held_to_that(searched, error, is_kept):
    """A new ResNet-50's outputs move by a fifth under autocast, and as much when its weights are blurred like that."""
    effects = {"bf16": {"gain": 2, "error": error}}
    _, each, _ = searched(
        [fix("bf16", "bf16")], effects, original=lambda order: {"error": 0.2 * ("weight_bits" in order)}
    )
    assert (each["bf16"]["is_kept"], "magnifies" in each["bf16"]["remark"]) == (is_kept, is_kept)


def test_a_program_with_one_short_epoch_is_timed_within_it(searched):
    def original(order):
        is_possible = order.get("is_survey") or order["epochs"] is None
        return {"has_short_epochs": True, **({} if is_possible else {"problem": "too_short"})}

    assert searched([fix("good")], {"good": {"gain": 2}}, original=original)[2] == ["good"]


def test_one_disturbed_trial_does_not_lose_a_large_gain(searched):
    gains = iter([2.5, 0.9, *[2.5] * 20])
    assert searched([fix("good")], {"good": lambda: {"gain": next(gains)}})[2] == ["good"]


def losses(*values):
    return {"outputs": [[1.0]], "losses": [[*values]]}


@pytest.mark.parametrize(
    ("blurred", "fixed", "is_right"),
    [
        (losses(4, 3, 2, 1, 2.5, 0.5), losses(4, 3, 2, 1, 0.5, 2.5), True),
        (losses(4, 3, 2, 1, 1.5, 1.5), losses(4, 3, 2, 1, 0.5, 2.5), False),  # the program is not chaotic
        (losses(4, 3, 2, 1, 2.5, 0.5), losses(4, 2, 3, 1, 0.5, 2.5), False),  # the fix parts from it too soon
        (losses(4, 3, 2, 1, 2.5, 0.5), losses(4, 3, 2, 1, 9.0, 9.0), None),
        (losses(4, 3, 2, 1, 99, 1.5), losses(4, 3, 2, 1, 9.0, 9.0), None),
        (losses(4, 3, 2, 1, 2.5), losses(4, 3, 2, 1, 1.5, math.nan), False),
        (losses(4, 3, 2, 1, 2.5, 0.5), losses(4, 3, 2, 1, 1.5, math.nan), False),
    ],
)
def test_chaotic_losses_are_compared_as_far_as_they_can_be_foretold(blurred, fixed, is_right):
    original = losses(4, 3, 2, 1, 1.5, 1.5)
    reference = agreement.Reference(original, original, lambda **how: blurred)
    assert reference.check(fixed, "bf16").is_right is is_right
    assert reference.check(fixed, None).is_right is False
