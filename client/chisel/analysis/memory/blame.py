"""Names the buffer behind a kernel's wasteful accesses: in the counters' findings, or in findings of its own."""

from collections import Counter
from dataclasses import replace

from chisel.analysis.causes.memory_access import COALESCE
from chisel.analysis.memory import rows
from chisel.model.memory_trace import SECTOR_BYTES, Buffer, Traced
from chisel.model.profile import Finding, Kernel, Source
from chisel.model.units import percent

_KINDS = {"uncoalesced_loads": "load", "uncoalesced_stores": "store", "atomic_contention": "atomic"}
# Without counters to say that memory is the limit, only waste that is plain and large is reported.
_LEAST_SHARE, _LEAST_SECTORS, _MOST_USED = 0.25, 1 << 15, 0.5


def sharpen(kernel: Kernel, launches: list[Traced]) -> None:
    for cause, kind in _KINDS.items():
        sectors, ideal, accesses = Counter[str](), Counter[str](), Counter[str]()
        buffers: dict[str, Buffer] = {}
        for part in (part for launch in launches for part in launch.traffic if part.kind == kind):
            name = _title(part.buffer)
            buffers[name] = part.buffer
            sectors[name] += part.sectors
            ideal[name] += part.ideal_sectors
            accesses[name] += part.accesses
        if not (blamed := accesses if kind == "atomic" else sectors - ideal):
            continue
        ((name, excess),) = blamed.most_common(1)
        known = next((index for index, finding in enumerate(kernel.findings) if finding.cause == cause), None)
        if known is not None:
            finding = kernel.findings[known]
            what = "atomics" if kind == "atomic" else "excess"
            evidence = f"{finding.evidence} {percent(excess / blamed.total())} of the {what} is on {name}."
            source = finding.source or _line(launches, buffers[name], kind)
            kernel.findings[known] = replace(finding, evidence=evidence, source=source)
        elif kind != "atomic" and not kernel.counted_launches and not any(map(rows.gap, launches)):
            used = ideal[name] / sectors[name]
            of_all = excess / sum(part.sectors for launch in launches for part in launch.traffic)
            if used <= _MOST_USED and of_all >= _LEAST_SHARE and excess >= _LEAST_SECTORS * len(launches):
                evidence = (
                    f"{kind.title()}s {'from' if kind == 'load' else 'to'} {name} use {SECTOR_BYTES * used:.1f} "
                    f"of each sector's 32 bytes, so they ask for {1 / max(used, 1 / 32):.1f}x what is needed. "
                    f"The excess is {percent(of_all)} of the kernel's sectors."
                )
                kernel.findings.append(Finding(cause, evidence, COALESCE, None, _line(launches, buffers[name], kind)))


def _title(buffer: Buffer) -> str:
    return f"`{buffer.name}`" + (f" ({rows.place(buffer.source)})" if buffer.source else "")


def _line(launches: list[Traced], buffer: Buffer, kind: str) -> Source | None:
    sites = [
        site
        for launch in launches
        for site in launch.sites
        if site.source and site.kind == kind and _title(site.buffer) == _title(buffer)
    ]
    worst = max(sites, key=lambda site: (site.sectors - site.ideal_sectors, site.accesses), default=None)
    return worst.source if worst else next((launch.call.source for launch in launches if launch.call), None)
