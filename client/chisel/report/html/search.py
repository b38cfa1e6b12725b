"""The report's section for `optimize`."""

from chisel.model import redact
from chisel.model.run import Run
from chisel.report import search
from chisel.report.html import markup
from chisel.report.html.markup import Markup, section, tag


def variants(run: Run) -> Markup | None:
    if run.search is None:
        return None
    rows = [
        [
            tag("code", branch.replace(" ", "\u00a0")),
            *search.tree_cells(one, one.problem and redact.left_out(one.problem)),
        ]
        for branch, one in search.tree(run.variants)
    ]
    content = [
        tag("p", tag("b", search.headline(run, run.search))),
        tag("div.card", markup.table(["Variant", "Verdict", "Speedup", "Idea"], rows, words=(0, 1, 3))),
        tag("div.card", markup.table(*search.leaderboard(run.variants), words=(0, 1, 5))),
    ]
    return section("Variants", content, anchor="variants", note=" ".join(search.basis(run, run.search)))
