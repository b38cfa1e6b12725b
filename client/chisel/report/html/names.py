"""How things are named on a page. A kernel has one colour and one anchor, wherever it appears."""

from chisel.model.kernel_names import short_name
from chisel.report.html.markup import Markup, tag

COLOURS = 8  # --c0 to --c7 in page.css; the kernels after them share one
MOST_KERNELS = 500


def colour(rank: int) -> str:
    return f"c{min(rank, COLOURS)}"


def clip(name: str, room: int) -> str:
    """Keep both ends: names from one library often differ only in their last part."""
    tail = room // 3
    return name if len(name) <= room else f"{name[: room - tail - 1]}\u2026{name[-tail:]}"


def short(name: str, room: int = 90) -> Markup:
    return tag("code", clip(short_name(name), room), title=clip(name, 1000))


def dotted(name: str, rank: int, room: int = 90) -> list[Markup]:
    return [tag(f"i.dot.{colour(rank)}"), short(name, room)]


def link(name: str, rank: int) -> Markup:
    return tag("a.kernel", dotted(name, rank, 54), href=f"#kernel-{rank}" if rank < MOST_KERNELS else None)
