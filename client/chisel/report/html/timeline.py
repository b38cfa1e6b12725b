"""The timeline's section, and its events packed for timeline.js."""

import json
import re
from typing import TYPE_CHECKING

from chisel.model import units
from chisel.model.codec import Json
from chisel.model.kernel_names import short_name
from chisel.model.run import Run
from chisel.model.safe_text import plain
from chisel.model.timeline import Label, Timeline
from chisel.report.html import names
from chisel.report.html.kernels import dimensions
from chisel.report.html.markup import Markup, section, tag

if TYPE_CHECKING:
    from chisel.report import timeline_rows

_MOST_LABELS = 10_000
_NAMED_FREELY = ("range", "operator")
_PACKED = re.compile(r'<script type="application/json" id="events">([^<]*)</script>')
_HELP = (
    "Click an event to see what launched it. Drag to pan. To zoom: Ctrl and scroll, double-click, or drag across the "
    "overview strip. Keys: W A S D move the view, J and K select along a row, and up and down change the row."
)


def stamp(run: Run, timeline: Timeline) -> list[int]:
    """Tells whether what was packed earlier still shows this trace."""
    steady = [run.steady.start_ns, run.steady.end_ns] if run.steady else []
    return [sum(len(track.starts_ns) for track in timeline.tracks if track.kind != "capture"), *steady]


def pack(run: Run, timeline: Timeline) -> Json | None:
    """Times count from the first event: a browser's numbers cannot hold nanoseconds since 1970."""
    from chisel.report import timeline_rows  # brings numpy, which showing a stored run should not wait for

    if (layout := timeline_rows.arrange(timeline, run.steady)) is None:
        return None
    labels = _Labels(timeline)
    packed = [
        {
            "kind": lane.kind,
            "title": lane.title,
            "owner": list(map(str, lane.owner)),
            "rows": [_row(row, layout.start_ns, labels, lane.kind) for row in lane.rows],
        }
        for lane in layout.lanes
    ]
    ranks = {kernel.name: rank for rank, kernel in enumerate(run.kernels[: names.COLOURS])}
    steady = run.steady and (run.steady.start_ns, run.steady.end_ns)
    return {
        "stamp": stamp(run, timeline),
        "span": layout.end_ns - layout.start_ns,
        "steady": steady and [moment - layout.start_ns for moment in steady],
        "exact": layout.exact and [moment - layout.start_ns for moment in layout.exact],
        "pauses": [[moment - layout.start_ns for moment in pause] for pause in timeline.pauses],
        "note": _note(layout, labels.are_shortened),
        "labels": [_label(label, ranks) for label in labels.places],
        "lanes": packed,
    }


class _Labels:
    """Numbers the labels that a page needs. A range may have a name for each event, as with `op_id = 7`."""

    def __init__(self, timeline: Timeline) -> None:
        self._all = timeline.labels
        self._known: dict[int, int] = {}
        self.places: dict[Label, int] = {}
        self.are_shortened = False

    def place(self, number: int, kind: str) -> int:
        if number not in self._known:
            label = whole = _without_stack(self._all[number])
            if len(self.places) >= _MOST_LABELS and label not in self.places:
                label = Label(re.sub(r"\d+", "#", label.name) if kind in _NAMED_FREELY else label.name)
                if kind in _NAMED_FREELY and len(self.places) >= 2 * _MOST_LABELS and label not in self.places:
                    label = Label(f"(another {kind})")
                self.are_shortened |= label != whole
            self._known[number] = self.places.setdefault(label, len(self.places))
        return self._known[number]


def _without_stack(label: Label) -> Label:
    """Many stacks end in one line. Its innermost function is shown as an operator's shapes are."""
    return Label(label.name, inputs=f"in {label.stack[-1].function}") if label.stack else label


def _row(row: "list[timeline_rows.Slice]", origin_ns: int, labels: _Labels, kind: str) -> Json:
    """Three numbers an event: the gap before it, its length and its label. `merged` has the rest by index.

    `links` has the difference of each event's link from the one before.
    """
    numbers: list[int] = []
    merged, links, last_ns, last_link = {}, [], origin_ns, 0
    for index, (start_ns, end_ns, label, count, busy_ns, link) in enumerate(row):
        numbers += (start_ns - last_ns, end_ns - start_ns, labels.place(label, kind))
        links.append(link - last_link)
        last_ns, last_link = end_ns, link
        if count > 1:
            merged[str(index)] = [count, busy_ns]
    return {"events": numbers, "merged": merged, "links": links if kind in ("kernel", "copy", "call") else []}


def _label(label: Label, ranks: dict[str, int]) -> list[str | int]:
    """Returns its shown name, its facts, its colour, and its whole name for searching if that is longer."""
    name, facts = label.name, []
    if label.shape or name in ranks:
        name = short_name(name)
    if label.shape and label.shape.grid:
        facts.append(f"grid {dimensions(label.shape.grid)}, block {dimensions(label.shape.block)}")
    if label.inputs:
        facts.append(names.clip(plain(label.inputs), 160))
    if label.size_bytes is not None:
        facts.append(units.size(label.size_bytes))
    shown, whole = names.clip(plain(name), 160), plain(label.name)[:1000]
    return [shown, ", ".join(facts), ranks.get(label.name, names.COLOURS), "" if whole == shown else whole]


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
        notes.append(f"After the first {_MOST_LABELS:,} names, shapes are left out, and the numbers in ranges read #.")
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
        tag("output.note", id="matches"),
        tag("button", "Next", id="next", type="button", disabled=""),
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
            tag("dl", id="selected", hidden="", aria_live="polite"),
        ),
        tag("p.note", _HELP),
        tag("script", data, type="application/json", id="events"),
        anchor="timeline",
        note=f"The diagnosis leaves out {skipped:,} of the launches, as warm-up or autotuning." if skipped else None,
    )
