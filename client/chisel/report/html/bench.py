"""The report's section for `verify` and `bench`."""

from chisel.model.run import Run
from chisel.report import bench
from chisel.report.html import markup
from chisel.report.html.markup import Markup, section, tag


def verdict(run: Run) -> Markup | None:
    if run.bench is None:
        return None
    content = [
        tag("p", tag("b", bench.headline(run, run.bench))),
        [tag("p.note", line) for line in bench.gate(run.bench)],
        [tag("div.card", markup.table(*table)) for table in bench.tables(run.bench)],
    ]
    return section("Verdict", content, anchor="verdict", note=" ".join(bench.basis(run.bench)))
