"""`chisel diff`."""

import sys

import click

from chisel import project
from chisel.cli import options
from chisel.cli.output import Printer, print_json
from chisel.errors import UsageError
from chisel.model.codec import Json
from chisel.model.kernel_names import short_name
from chisel.model.status import EXIT_CODES
from chisel.pipeline import analyze
from chisel.report import markdown, terminal
from chisel.report.sections import comparison


@click.command()
@click.argument("before", metavar="[A]", required=False)
@click.argument("after", metavar="[B]", required=False)
@click.option("--fail-if-slower", "limit", metavar="PCT", help="Exit 5 if a time grew by more than this and the noise.")
@click.option("--markdown", "as_markdown", is_flag=True, help="Print Markdown, for a CI summary.")
@options.top
@options.output_dir
@options.json_flag
def diff(
    before: str | None,
    after: str | None,
    limit: str | None,
    as_markdown: bool,
    top: int,
    output_dir: str | None,
    as_json: bool,
) -> None:
    """Compare run A with the later run B: the step, each kernel's time, what explains it, and the source.

    A and B are ids, their start or end, run directories or report files. B defaults to the latest
    profile, and A to the last one before it of the same program, GPU and profilers.

    \b
      chisel diff
      chisel diff base.sqlite head.sqlite
      chisel diff 1a2b 3c4d --fail-if-slower 5 --markdown >> "$GITHUB_STEP_SUMMARY"
    """
    options.check_one_format(as_json, as_markdown)
    document = analyze.diff(project.results_root(output_dir), before, after, _percentage(limit)).to_json()
    printer = Printer(as_json)
    for warning in document["warnings"]:
        printer.warn(warning)
    if as_json:
        print_json({"status": document["status"], **document, **_error(document)})
    elif as_markdown:
        text = markdown.render(comparison.blocks(document, top), document["warnings"])
        click.echo(text.encode(), nl=False)  # UTF-8, whatever the console's code page
    else:
        terminal.print_blocks(comparison.blocks(document, top))
    sys.exit(EXIT_CODES[document["status"]])


def _percentage(typed: str | None) -> float | None:
    try:
        return None if typed is None else float(typed.removesuffix("%"))
    except ValueError:
        raise UsageError(f"--fail-if-slower {typed!r} is not a number.", "Give a percentage, such as 5.") from None


def _error(document: Json) -> Json:
    if not (regressions := document["regressions"]):
        return {}
    first, more = regressions[0], f", and {len(regressions) - 1} more" if len(regressions) > 1 else ""
    message = f"{comparison.regressed(document)} {short_name(first['name'])}, {comparison.verdict(first)}{more}."
    return {"error": {"message": message, "hint": "`regressions` has the counters that moved, `source_diff` the edit."}}
