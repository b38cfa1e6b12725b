"""GPU sizes: which one the user means, where to ask for it, and what it costs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from chisel.errors import UsageError
from chisel.model.codec import Json

DEFAULT_TYPES = {"nvidia": "h100", "amd": "mi300x"}
MINIMUM_BILLED_S, MINIMUM_BILL_USD = 60, 0.01

_SLUG = re.compile(r"gpu-(?P<model>[a-z0-9]+?)x(?P<count>\d+)-.*")
_COUNT_BEFORE = r"(?:(\d+) ?x[ _-]?)?(?:(?:nvidia|amd)[ _-]?)?"  # 8x nvidia h100
_COUNT_AFTER = r"(?:x?(?:[ _-]?[x:] ?|-)(\d{1,2})(?![\d ]*g))?"  # h100x8, h100:8 and h100-8, but not h100-80gb
# The API often lists no region for a size that it does have. These are only tried first.
_USUAL_REGIONS = {"nvidia": ("nyc2", "tor1", "ams3", "atl1"), "amd": ("atl1", "nyc2", "tor1")}


@dataclass(frozen=True)
class Size:
    slug: str
    vendor: str | None
    gpu_count: int
    vram_gb: int | None
    price_per_hour_usd: float
    available: bool
    regions: tuple[str, ...]

    @classmethod
    def from_json(cls, data: Json) -> Self:
        gpu = data.get("gpu_info") or {}
        return cls(
            slug=data["slug"],
            vendor=vendor_of(gpu.get("model") or "") or vendor_of(data["slug"]),
            gpu_count=gpu.get("count") or _parts(data["slug"])[1],
            vram_gb=(gpu.get("vram") or {}).get("amount"),
            price_per_hour_usd=float(data["price_hourly"]),
            available=data.get("available", True),
            regions=tuple(data.get("regions") or ()),
        )

    @property
    def image(self) -> str:
        return (
            "gpu-amd-base" if self.vendor == "amd" else "gpu-h100x8-base" if self.gpu_count > 1 else "gpu-h100x1-base"
        )


def type_of(slug: str) -> str:
    """What to give --gpu-type: h100, h100x8, mi300x, mi300x8."""
    model, count = _parts(slug)
    if count > 1:
        return f"{model}x{count}"
    return f"{model}x" if re.fullmatch(r"mi\d+", model) else model


def vendor_of(text: str) -> str | None:
    """What the name alone tells, with no request."""
    if re.search(r"(?i)amd|mi[ _-]?\d{3}", text):
        return "amd"
    return "nvidia" if re.search(r"(?i)nvidia|rtx|\dada|l40|[abh][123]00", text) else None


def matches(gpu_type: str, slug: str) -> bool:
    """A slug means itself. Other text must contain the model, and a count unless that is 1."""
    text = gpu_type.strip().lower()
    if _SLUG.fullmatch(text) or text == slug:
        return text == slug
    model, count = _parts(slug)
    spelled = "[ _-]?".join(map(re.escape, re.findall(r"\d+|\D+", model)))
    found = re.search(rf"{_COUNT_BEFORE}(?<![g\d]){spelled}(?!\d){_COUNT_AFTER}", text)
    return found is not None and int(found[1] or found[2] or 1) == count


def find(sizes: Sequence[Size], gpu_type: str, seller: str = "DigitalOcean") -> Size:
    return to_try(sizes, gpu_type, seller)[0]


def to_try(sizes: Sequence[Size], gpu_type: str, seller: str = "DigitalOcean") -> list[Size]:
    """Orders the matching sizes by whether they are on sale, on plain terms, in stock and cheap.

    One that is not on sale, spot or contracted is returned only if it is the best there is.
    """
    matching = [size for size in sizes if matches(gpu_type, size.slug)]
    if not matching:
        offered = ", ".join(sorted({type_of(size.slug) for size in sizes})) or "none"
        hint = f"This account's GPU types are: {offered}. `chisel gpus` shows their prices."
        raise UsageError(f"{seller} has no GPU like {gpu_type!r}.", hint)
    if len(types := sorted({type_of(size.slug) for size in matching})) > 1:
        raise UsageError(f"{gpu_type!r} names both {types[0]} and {types[1]}.", "Give one of them.")

    def drawbacks(size: Size) -> tuple[bool, ...]:
        return not size.available, "contracted" in size.slug, "spot" in size.slug

    best, *others = sorted(matching, key=lambda size: (drawbacks(size), not size.regions, size.price_per_hour_usd))
    return [best, *(size for size in others if not any(drawbacks(size)))]


def listed_regions(size: Size, open_regions: Mapping[str, Sequence[str]]) -> list[str]:
    claimed = [region for region, slugs in open_regions.items() if size.slug in slugs]
    return list(dict.fromkeys([*size.regions, *claimed]))


def regions_to_try(size: Size, open_regions: Mapping[str, Sequence[str]]) -> list[str]:
    """Returns every open region, the likeliest first. A refusal is free, and listings are often wrong."""
    usual = [region for region in _USUAL_REGIONS[size.vendor or "nvidia"] if region in open_regions or not open_regions]
    return list(dict.fromkeys([*listed_regions(size, open_regions), *usual, *open_regions]))


def bill_usd(price_per_hour_usd: float, age_s: float) -> float:
    return round(max(MINIMUM_BILL_USD, price_per_hour_usd * max(MINIMUM_BILLED_S, age_s) / 3600), 4)


def _parts(slug: str) -> tuple[str, int]:
    match = _SLUG.fullmatch(slug)
    return (match["model"], int(match["count"])) if match else (slug, 1)


def instance_name(slug: str, launch: str) -> str:
    return f"chisel-{re.sub('[^a-z0-9]', '', type_of(slug))}-{launch}"
