"""A problem of GPU MODE: its task.yml names the files, the tests and the benchmarks."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from chisel.errors import UsageError
from chisel.model.codec import Json

_NAME, REFERENCE = "task.yml", "reference.py"
_OF_THE_LEADERBOARD = ("submission.py", "eval.py")
_MOST_LEVELS = 3  # a solution lies in solutions/correct/


class _File(msgspec.Struct):
    name: str
    source: str


class _Listing(msgspec.Struct):
    files: list[_File]
    benchmarks: list[dict[str, object]]
    tests: list[dict[str, object]] = []
    multi_gpu: bool = False


@dataclass(frozen=True)
class Task:
    files: dict[str, Path]  # by the names that they have beside a submission
    tests: list[Json]  # as cases
    benchmarks: list[Json]

    def flattened(self) -> dict[str, bytes]:
        """Returns the whole problem as the files of one folder."""
        import yaml

        listing = {
            "files": [{"name": name, "source": name} for name in self.files],
            "tests": [case["arguments"] for case in self.tests],
            "benchmarks": [case["arguments"] for case in self.benchmarks],
        }
        return {
            _NAME: yaml.safe_dump(listing).encode(),
            **{name: path.read_bytes() for name, path in self.files.items()},
        }


def find(candidate: Path, named: Path | None) -> Task:
    """`named` is the problem's folder or a file in it. Without it, the candidate lies in that folder."""
    import yaml

    folders = [named if named.is_dir() else named.parent] if named else candidate.resolve().parents[:_MOST_LEVELS]
    path = next((folder / _NAME for folder in folders if (folder / _NAME).is_file()), None)
    if path is None:
        message = f"{candidate.name} has GPU MODE's custom_kernel, but there is no {_NAME} in {folders[0]}."
        raise UsageError(message, f"Name the problem's folder: chisel bench {candidate.name} FOLDER.")
    try:
        listing = msgspec.convert(yaml.safe_load(path.read_bytes()), _Listing)
        tests, benchmarks = _cases(listing.tests), _cases(listing.benchmarks)
    except (yaml.YAMLError, msgspec.ValidationError, ValueError, TypeError, RecursionError) as error:
        problem = " ".join(str(error).split())
        raise UsageError(f"{path} cannot be read: {problem}.", "It needs `files` and `benchmarks`.") from error
    if listing.multi_gpu:
        raise UsageError(f"{path} is a problem for several GPUs.", "`bench` times one GPU; use `chisel profile`.")
    files = {one.name: path.parent / one.source for one in listing.files if one.name not in _OF_THE_LEADERBOARD}
    for name, source in files.items():
        if Path(name).name != name or not source.is_file():
            hint = "Keep the problem in its repository, since its files may lie in the folder above."
            raise UsageError(f"{path} names {source} as {name}, which is no file or no plain name.", hint)
    if REFERENCE not in files or not listing.benchmarks:
        raise UsageError(f"{path} lists no {REFERENCE}, or no benchmarks.", "Add what is missing.")
    return Task(files, tests, benchmarks)


def _cases(listed: list[dict[str, object]]) -> list[Json]:
    """Each call gets a fresh seed, so entries that differ only in theirs are one case."""
    named = {
        " ".join(f"{key}={value}" for key, value in arguments.items() if key != "seed") or "its own inputs": arguments
        for arguments in msgspec.to_builtins(listed)
    }
    return [{"name": name, "shape": None, "dtype": None, "arguments": arguments} for name, arguments in named.items()]
