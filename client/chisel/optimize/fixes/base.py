"""The interface of a fix, and the ways of proposing one that several fixes share."""

import builtins
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:  # it imports libcst
    import libcst as cst

    from chisel.optimize.program.python_file import Call, Edit, PythonFile

# A symptom that shows within one of these libraries has its name for a site.
TRAINER, LIGHTNING, GENERATE = "Trainer", "Lightning", "generate"


class Change(NamedTuple):
    """Edits of one file. They are made if the program showed the fix's symptom at this site."""

    site: "Call | str | None"  # a call in the file, a library, or None for anywhere
    edits: "list[Edit] | None"  # None where the change cannot be written
    for_a_tensor: "tuple[Edit, ...]" = ()  # further edits, if the site is a model's call that returns one tensor


@dataclass(frozen=True)
class Fix:
    name: str  # for --only and in JSON
    title: str
    # What a first run of the program must show. chisel_probes/trial/survey.py has the names.
    symptom: str
    # Returns every change that the file allows, given "cuda" or "cpu". Only those at a site of the symptom are made.
    propose: Callable[["PythonFile", str], Iterable[Change]]
    # By how much its results may differ. None if it leaves the arithmetic as it is.
    rounding: Literal["fp32", "tf32", "bf16"] | None = None
    needs_gpu: bool = False
    compiles: bool = False  # its trials get more time
    unless: tuple[str, ...] = ()  # it is not tried if one of these fixes is kept
    replaces: str | None = None  # a fix that it is tried in place of
    caution: str | None = None  # about what a short trial cannot see; it is shown beside the patch
    not_beside: str | None = None  # a pattern; the fix is not written if any of the program's files matches it
    # To measure it where it cannot be written: by a class's full name, keyword arguments to force on it.
    overrides: Mapping[str, Mapping[str, object]] = field(default_factory=dict)


def trainer_arguments(file: "PythonFile", **values: str) -> Iterator[Change]:
    """Sets arguments of Hugging Face's Trainer, or of one of TRL's."""
    for call in file.calls:
        if re.fullmatch(r"transformers\..*TrainingArguments|trl\.(SFT|DPO|GRPO|Reward)Config", call.name):
            yield Change(TRAINER, file.with_keywords(call, values))


def lightning_arguments(file: "PythonFile", **values: str) -> Iterator[Change]:
    for call in file.calls:
        if re.fullmatch(r"(pytorch_)?lightning\.(\w+\.)*Trainer", call.name):
            yield Change(LIGHTNING, file.with_keywords(call, values, positional=0))


def setting(file: "PythonFile", code: str) -> Iterator[Change]:
    """Adds a statement to the top of the script."""
    if file.is_script:
        yield Change(None, file.at_the_top(code))


def model_calls(file: "PythonFile") -> Iterator["Call"]:
    """Yields the calls that may be of a model. The program's first run tells which are."""
    for call in file.calls:
        is_variable = re.fullmatch(r"\w+|self\.\w+|[\w.]+\.\w*(model|net)\w*", call.typed)
        if is_variable and call.typed not in file.imports and not hasattr(builtins, call.typed):
            yield call


def once_for_the_model(file: "PythonFile", method: Callable[[str], str], *, needs_torch: bool) -> Iterator[Change]:
    """Calls a method of the model before its loop, or else after its only assignment.

    A function that is given the model may run once an epoch, so there the assignment comes first.
    `method` gets the name under which the file has PyTorch.
    """
    torch, imports = file.torch() if needs_torch else ("torch", [])
    for call in model_calls(file):
        if call.typed == "self" and (fitted := list(_fitted(file))):  # as in Lightning's training_step
            before_fit = [file.before(statement, f"{name}.{method(torch)}") for statement, name in fitted]
            yield Change(call, [*imports, *before_fit] if len(before_fit) == 1 else None)
            continue
        code, loop = f"{call.typed}.{method(torch)}", call.outermost_loop
        assignments = file.assignments_of(call.typed)
        if call.typed.startswith("self.") and (last := file.last_of(assignments)):
            assignments = [last]  # as where a trainer's __init__ goes on to wrap its model in DistributedDataParallel
        is_parameter = call.typed in call.parameters
        is_given = is_parameter and len(assignments) == 1 and file.passes_on(assignments[0], call.typed)
        if loop and not is_given and not _binds(file.code(loop), call.typed):
            yield Change(call, [*imports, file.before(loop, code)])
        elif len(assignments) == 1 and (is_given or loop or not is_parameter):
            yield Change(call, [*imports, file.after(assignments[0], code)])


def _fitted(file: "PythonFile") -> Iterator[tuple["cst.CSTNode", str]]:
    """Yields each statement that gives a variable to a trainer's `fit`, with that variable's name."""
    for call in file.calls_of("fit"):
        given = (one for one in call.node.args if not one.star and (not one.keyword or one.keyword.value == "model"))
        name = next((file.code(one.value) for one in given), "")
        if call.statement and name.isidentifier() and "trainer" in call.typed.lower():
            yield call.statement, name


def _binds(loop: str, name: str) -> bool:
    word = rf"(?<![\w.]){re.escape(name)}\b(?!\.)"
    return bool(re.search(rf"\bfor\b[^:\n]*{word}[^:\n]*\bin\b|(?m:^)\s*[\w., ]*{word}[\w., ]*=(?!=)", loop))
