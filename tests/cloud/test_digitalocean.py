"""The parts of the cloud code that need no server."""

import pytest

from chisel.cloud import gpu_types, tags
from chisel.cloud.providers.digitalocean import credentials
from chisel.config import CloudSettings
from chisel.errors import UsageError
from chisel.model import units

SLUGS = [
    "gpu-4000adax1-20gb",
    "gpu-l40sx1-48gb",
    "gpu-h100x1-80gb",
    "gpu-h100x8-640gb",
    "gpu-h200x1-141gb",
    "gpu-mi300x1-192gb",
    "gpu-mi300x8-1536gb",
    "gpu-mi355x1-288gb-spot",
    "gpu-b300x1-288gb-lc-spot",
]


@pytest.mark.parametrize(
    ("typed", "slug"),
    [
        *[
            (text, "gpu-h100x1-80gb")
            for text in ("h100", "NVIDIA H100", "nvidia-h100", "h100-80gb", "h100x1", "nvidiah100")
        ],
        *[
            (text, "gpu-h100x8-640gb")
            for text in ("h100x8", "8xH100", "8x nvidia h100", "H100:8", "h100 x 8", "h100-8", "gpu-h100x8-640gb")
        ],
        *[(text, "gpu-mi300x1-192gb") for text in ("mi300x", "amd-mi300x", "MI300", "mi300x1", "amd_mi300x-192gb")],
        *[(text, "gpu-mi300x8-1536gb") for text in ("mi300x8", "mi300xx8", "mi300x:8")],
        ("rtx 4000 ada", "gpu-4000adax1-20gb"),
        ("L40S", "gpu-l40sx1-48gb"),
        ("b300", "gpu-b300x1-288gb-lc-spot"),
        *[(text, None) for text in ("gh200", "h1000", "h100x4", "l40", "a100", "gpu-h100x1-40gb", "(")],
    ],
)
def test_which_size_is_meant(typed, slug):
    assert [known for known in SLUGS if gpu_types.matches(typed, known)] == ([slug] if slug else [])


@pytest.mark.parametrize("slug", SLUGS)
def test_a_size_s_short_name_leads_back_to_it_and_tells_its_vendor(slug):
    assert gpu_types.matches(gpu_types.type_of(slug), slug)
    assert gpu_types.vendor_of(gpu_types.type_of(slug)) == ("amd" if "-mi" in slug else "nvidia")


def test_amd_developer_cloud_s_slug_is_chosen_where_only_it_has_stock():
    listed = [
        gpu_types.Size.from_json({"slug": slug, "price_hourly": 1.99, "regions": regions})
        for slug, regions in (("gpu-mi300x1-192gb", []), ("gpu-mi300x1-192gb-devcloud", ["atl1"]))
    ]
    assert (gpu_types.find(listed, "mi300x").slug, listed[1].image) == ("gpu-mi300x1-192gb-devcloud", "gpu-amd-base")


def test_billing_is_by_the_second_with_a_minimum():
    assert [gpu_types.bill_usd(4.41, 5), gpu_types.bill_usd(4.41, 1800), gpu_types.bill_usd(0.3, 5)] == [
        0.0735,
        2.205,
        0.01,
    ]


def test_tags_that_are_ambiguous_or_another_launch_s_do_not_count():
    labels = tags.Labels("direct", "me", "one", 100)
    assert tags.read([*labels.to_tags(), "chisel-deadline:two:900", "chisel-deadline:one:x", "prod"]) == labels
    assert tags.read([*labels.to_tags(), "chisel-deadline:one:99", "chisel-deadline:one:1000"]).deadline == 1000
    assert tags.read([*labels.to_tags(), "chisel-kind:broker"]) is None


@pytest.mark.parametrize("url", ["http://api.example.org", "http://127.0.0.1.example.org", "https://me:pw@example.org"])
def test_an_address_that_would_expose_the_token_is_refused(url, monkeypatch):
    monkeypatch.setenv("DIGITALOCEAN_API_URL", url)
    with pytest.raises(UsageError):
        credentials.api_url(CloudSettings())


def test_times_and_money_in_words():
    assert list(map(units.span, (0, 59.6, 92, 900, 3700, 28800))) == [
        "0 s",
        "1 min",
        "1 min 32 s",
        "15 min",
        "1 h 1 min",
        "8 h",
    ]
    assert list(map(units.money, (None, 0.001, 0.0735, 1234.5))) == ["n/a", "under $0.01", "$0.07", "$1,234.50"]
