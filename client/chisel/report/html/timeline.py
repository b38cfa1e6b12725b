"""The timeline's section, and its events packed for timeline.js."""

import json
import re
from typing import TYPE_CHECKING

from chisel.model import units
from chisel.model.codec import Json
from chisel.model.kernel_names import short_name
from chisel.model.run import Run
from chisel.model.safe_text import plain
from chisel.report.html import names
from chisel.report.html.kernels import dimensions
from chisel.report.html.markup import Markup, section, tag

if TYPE_CHECKING:
    from chisel.model.timeline import Label, Timeline
    from chisel.report import timeline_rows

_MOST_LABELS = 10_000
_PACKED = re.compile(r'<script type="application/json" id="events">([^<]*)</script>')
_HELP = "Drag to pan. To zoom: Ctrl and scroll, double-click, or drag across the overview strip. Keys: W A S D."


def stamp(run: Run, timeline: "Timeline") -> list[int]:
    """Tells whether what was packed earlier still shows this trace."""
    steady = [run.steady.start_ns, run.steady.end_ns] if run.steady else []
    return [sum(len(track.starts_ns) for track in timeline.tracks), *steady]


def pack(run: Run, timeline: "Timeline") -> Json | None:
    """Times count from the first event: a browser's numbers cannot hold nanoseconds since 1970."""
    from chisel.report import timeline_rows  # brings numpy, which showing a stored run should not wait for

    if (layout := timeline_rows.arrange(timeline, run.steady)) is None:
        return None
    places: dict[int, int] = {}
    packed = [
        {"kind": lane.kind, "title": lane.title, "rows": [_row(row, layout.start_ns, places) for row in lane.rows]}
        for lane in layout.lanes
    ]
    ranks = {kernel.name: rank for rank, kernel in enumerate(run.kernels[: names.COLOURS])}
    steady = run.steady and (run.steady.start_ns, run.steady.end_ns)
    return {
        "stamp": stamp(run, timeline),
        "span": layout.end_ns - layout.start_ns,
        "steady": steady and [moment - layout.start_ns for moment in steady],
        "exact": layout.exact and [moment - layout.start_ns for moment in layout.exact],
        "note": _note(layout, len(places) == _MOST_LABELS),
        "labels": [*(_label(timeline.labels[place], ranks) for place in places), ["(unnamed)", "", names.COLOURS]],
        "lanes": packed,
    }


def _row(row: "list[timeline_rows.Slice]", origin_ns: int, places: dict[int, int]) -> Json:
    """Three numbers an event: the gap before it, its length and its label. `merged` has the rest by index."""
    numbers: list[int] = []
    merged, last_ns = {}, origin_ns
    for index, (start_ns, end_ns, label, count, busy_ns) in enumerate(row):
        if label not in places and len(places) < _MOST_LABELS:
            places[label] = len(places)
        numbers += (start_ns - last_ns, end_ns - start_ns, places.get(label, _MOST_LABELS))
        last_ns = end_ns
        if count > 1:
            merged[str(index)] = [count, busy_ns]
    return {"events": numbers, "merged": merged}


def _label(label: "Label", ranks: dict[str, int]) -> list[str | int]:
    name, facts = label.name, []
    if label.shape or name in ranks:
        name = short_name(name)
    if label.shape and label.shape.grid:
        facts.append(f"grid {dimensions(label.shape.grid)}, block {dimensions(label.shape.block)}")
    if label.inputs:
        facts.append(names.clip(plain(label.inputs), 160))
    if label.size_bytes is not None:
        facts.append(units.size(label.size_bytes))
    return [names.clip(plain(name), 160), ", ".join(facts), ranks.get(label.name, names.COLOURS)]


def _note(layout: "timeline_rows.Layout", out_of_labels: bool) -> str:
    notes = []
    if layout.exact:
        start, end = (units.duration(moment - layout.start_ns) for moment in layout.exact)
        notes.append(
            f"This timeline is thinned: the trace has {layout.events:,} events. Short ones are merged with their "
            f"neighbours, except from {start} to {end}. The tables count them all."
        )
    if layout.left_out:
        notes.append(f"{layout.left_out:,} events are left out, on the quietest tracks or too deeply nested.")
    if out_of_labels:
        notes.append(f"Only the first {_MOST_LABELS:,} names are kept.")
    return " ".join(notes)


def parse(stored: str) -> Json | None:
    """A packed timeline from its JSON, or None if the text is not one."""
    try:
        packed = json.loads(stored)
    except (ValueError, RecursionError):
        return None
    return packed if isinstance(packed, dict) and {"stamp", "note", "steady", "exact"} <= packed.keys() else None


def recover(page: str) -> Json | None:
    """The packed timeline that a rendered page holds."""
    found = _PACKED.search(page)
    return parse(found[1]) if found else None


def view(run: Run, packed: Json | None) -> Markup | None:
    if not packed:
        return None
    views = {"steady": "Steady state", "exact": "Full detail"}
    buttons = {"all": "Whole trace", **{key: views[key] for key in views if packed[key]}, "out": "\u2212", "in": "+"}
    tools = tag(
        "div.tools",
        (
            tag("button", words, type="button", data_view=key, aria_label=f"Zoom: {key}")
            for key, words in buttons.items()
        ),
        tag("output.note", id="visible"),
        tag("input.filter", id="highlight", type="search", placeholder="Highlight", aria_label="Highlight by name"),
    )
    # Without a "<", nothing in a name can end the element.
    data = Markup(json.dumps(packed, separators=(",", ":")).replace("<", "\\u003c"))
    skipped = run.steady and run.steady.warm_up_launches + run.steady.tuning_launches
    return section(
        "Timeline",
        tag("p.notice", str(packed["note"])) if packed["note"] else None,
        tag(
            "div.card",
            tools,
            tag("canvas", tabindex=0, role="img", aria_label="Timeline"),
            tag("div", id="tip", hidden=""),
        ),
        tag("p.note", _HELP),
        tag("script", data, type="application/json", id="events"),
        anchor="timeline",
        note=f"The diagnosis leaves out {skipped:,} of the launches, as warm-up or autotuning." if skipped else None,
    )
