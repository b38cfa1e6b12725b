"""Names the large files of a sync, and says how to leave each of them out."""

from collections.abc import Iterable

from chisel.model.progress import Progress
from chisel.model.units import size
from chisel.remote.sync import ignore
from chisel.remote.sync.selection import Selection

_MOST_NAMED = 3


def announce(selection: Selection, large: Iterable[str], progress: Progress) -> None:
    remotes = sorted(large, key=lambda remote: (-selection.size_of([remote]), remote))
    for remote in remotes[:_MOST_NAMED]:
        name = remote if remote.isprintable() else repr(remote)
        progress.note(f"{name} is {size(selection.size_of([remote]))}. {_way_to_leave_out(selection, remote)}")
    if others := remotes[_MOST_NAMED:]:
        progress.note(f"Other large files: {len(others):,}, with {size(selection.size_of(others))} in all.")


def _way_to_leave_out(selection: Selection, remote: str) -> str:
    if remote in selection.roots:
        return "To leave it out, do not name it in the command or in chisel.yaml."
    local = selection.local(remote)
    if local.name in ignore.tracked_paths(local.parent):
        return "Git tracks it, so no ignore rule applies. To leave it out, send only the paths that the run needs."
    return "To leave it out, list it in .chiselignore."
