"""report.html: the run's tables as one offline page, with every kernel's full name."""

from html import escape

from chisel.records import Run
from chisel.report import text

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
:root {{ color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }}
body {{ max-width: 72rem; margin: 2rem auto; padding: 0 1rem }}
table {{ border-collapse: collapse; width: 100%; margin: 1.5rem 0; font-variant-numeric: tabular-nums }}
th, td {{ padding: .3rem .6rem; border-bottom: 1px solid #8884; text-align: right; white-space: nowrap }}
tr > :first-child {{ text-align: left; white-space: normal; overflow-wrap: anywhere; width: 100% }}
</style>
{body}
</html>
"""


def render(run: Run) -> str:
    header, rows = text.kernel_rows(run, run.kernels)
    notes = [text.headline(run), run.error and run.error.message, *run.warnings, text.busy_line(run)]
    named = [[kernel.name, *row] for kernel, row in zip(run.kernels, rows, strict=True)]
    body = [
        f"<h1>Run {escape(run.run_id)}</h1>",
        *(f"<p>{escape(note)}</p>" for note in notes if note),
        _table(["Kernel", *header], named),
        _table(["Copy", *text.COPY_HEADER], list(map(text.copy_row, run.copies))) if run.copies else "",
    ]
    return _PAGE.format(title=escape(f"chisel {run.run_id}"), body="\n".join(body))


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [_row("th", header), *(_row("td", row) for row in rows)]
    return "<table>\n" + "\n".join(lines) + "\n</table>"


def _row(tag: str, cells: list[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"
