"""`chisel rerun`."""

from dataclasses import replace
from typing import Any

import click

from chisel import project
from chisel.cli import options
from chisel.cli.profile import start
from chisel.errors import UsageError
from chisel.records import Request
from chisel.store import runs


@click.command()
@options.run_reference
@options.run_options
def rerun(reference: str | None, **given: Any) -> None:
    """Repeat a run with today's files. RUN defaults to the latest.

    Options replace those of the earlier run, and --with, --pull and -e add to them. Variables are
    read from your environment again, since their values are never stored.
    """
    earlier = runs.find(project.results_root(given["output_dir"]), reference)
    if earlier.request is None:
        raise UsageError(
            f"Run {earlier.run_id} only read reports, so it has no program.", "Name another from `chisel history`."
        )
    request = Request.from_json(earlier.request)
    names = {entry.partition("=")[0] for entry in given["variables"]}
    request = replace(
        request,
        host=options.one_host(given["hosts"]) or request.host,
        output_dir=str(project.results_root(given["output_dir"]) if given["output_dir"] else earlier.directory.parent),
        env=options.variables_from(
            (*(name for name in earlier.request["env"] if name not in names), *given["variables"])
        ),
        packages=tuple(dict.fromkeys((*request.packages, *given["packages"]))),
        pull=tuple(dict.fromkeys((*request.pull, *given["pull"]))),
        detach=given["detach"],
        **{name: given[name] for name in ("timeout_s", "python", "cflags", "build") if given[name] is not None},
    )
    start(request, given["as_json"], given["dry_run"])
