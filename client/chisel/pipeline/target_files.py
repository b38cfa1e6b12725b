"""Describes the files that a run left on its target: which they are, how long they stay and how to fetch them."""

from chisel.model import units
from chisel.model.codec import epoch
from chisel.model.run import Run, TargetFiles

_MOST_NAMED = 3


def warnings(run: Run) -> list[str]:
    """What is known as soon as the job ends. For a droplet, `droplet_line` says the rest once its end is known."""
    fetch = "" if run.droplet else f" `chisel fetch {run.reference}` downloads {_pronoun(run)}."
    found = []
    if run.set_aside:
        files = run.set_aside
        found.append(f"The sync moved what a program had written to {files.folder}: {_listed(files)}.{fetch}")
    if run.not_pulled and not run.droplet:
        files = run.not_pulled
        found.append(f"The program's output is in that copy, {files.folder}: {_listed(files)}.{fetch}")
    return found


def droplet_line(run: Run) -> str | None:
    droplet, them = run.droplet, _pronoun(run)
    parts = []
    if run.not_pulled:
        parts.append(f"Written and not pulled: {_listed(run.not_pulled)}.")
    if run.set_aside:
        parts.append(f"Set aside: {_listed(run.set_aside)}.")
    if droplet is None or not parts:
        return None
    subject, goes = ("It", "goes") if them == "it" else ("They", "go")
    if droplet.destroyed:
        return " ".join([*parts, f"{subject} went with {droplet.name}; --pull would have kept {them}."])
    if droplet.ends_at:
        when = f"at {units.moment(epoch(droplet.ends_at))} unless that is used again"
    else:
        when = f"once that is no longer in use, and by {units.moment(epoch(droplet.deadline))} at the latest"
    fetch = f"`chisel fetch {run.reference}` downloads {them}."
    return " ".join([*parts, f"{subject} {goes} with {droplet.name}, {when}.", fetch])


def _listed(files: TargetFiles) -> str:
    named = files.largest[:_MOST_NAMED]
    names = ", ".join(f"{file.path} ({units.size(file.size_bytes)})" for file in named)
    if files.is_whole and files.count == len(named):
        return names
    least = "" if files.is_whole else "at least "
    return f"{names} and {least}{files.count - len(named):,} more, {least}{units.size(files.size_bytes)} in all"


def _pronoun(run: Run) -> str:
    return "it" if sum(files.count for files in (run.set_aside, run.not_pulled) if files) == 1 else "them"
