"""The most that a GPU can do: its vendor's figures, or ceilings that were measured on it."""

import math
import re
from dataclasses import asdict, dataclass

from chisel import disk


@dataclass(frozen=True)
class Peaks:
    """Dense rates, with a multiply-add as two operations. A precision with no known rate is absent."""

    name: str
    bytes_per_s: float
    flops_per_s: dict[str, float]  # by vocabulary.PRECISIONS; tensor_fp16 stands for bf16 too
    source: str
    measured: bool = False


def _vendor(name: str, gb_per_s: float, source: str, tflops: dict[str, float]) -> Peaks:
    rates = {precision: round(rate * 1e12, 0) for precision, rate in tflops.items()}
    return Peaks(name, gb_per_s * 1e9, rates, source)


def _tensor(**tflops: float) -> dict[str, float]:
    return {f"tensor_{precision}": rate for precision, rate in tflops.items()}


_HOPPER_SXM = {"fp64": 33.5, "fp32": 66.9, "fp16": 133.8} | _tensor(
    fp64=66.9, tf32=494.7, fp16=989.4, fp8=1978.9, int8=1978.9
)
_HOPPER_PCIE = {"fp64": 25.6, "fp32": 51.2, "fp16": 102.4} | _tensor(fp64=51.2, tf32=378, fp16=756, fp8=1513, int8=1513)
_HOPPER_NVL = {"fp64": 30.0, "fp32": 60.0} | _tensor(fp64=60, tf32=417.5, fp16=835.5, fp8=1670.5, int8=1670.5)
_A100 = {"fp64": 9.7, "fp32": 19.5, "fp16": 78.0} | _tensor(fp64=19.5, tf32=156, fp16=312, int8=624)
_B200 = {"fp64": 37.0, "fp32": 75.0} | _tensor(fp64=37, tf32=1100, fp16=2250, fp8=4500, int8=4500)
_L40S = {"fp64": 1.43, "fp32": 91.6, "fp16": 91.6} | _tensor(tf32=183, fp16=362.05, fp8=733, int8=733)
_RTX_3090 = {"fp64": 0.556, "fp32": 35.6, "fp16": 35.6} | _tensor(tf32=35.6, fp16=71.2, int8=284.7)
_RTX_4090 = {"fp64": 1.29, "fp32": 82.6, "fp16": 82.6} | _tensor(tf32=82.6, fp16=165.2, fp8=330.3, int8=660.6)
_RTX_5090 = {"fp64": 1.64, "fp32": 104.8, "fp16": 104.8} | _tensor(tf32=104.8, fp16=209.5, fp8=419, int8=838)
_CDNA3 = {"fp64": 81.7, "fp32": 163.4} | _tensor(
    fp64=163.4, fp32=163.4, tf32=653.7, fp16=1307.4, fp8=2614.9, int8=2614.9
)
_B300 = {"fp64": 1.25, "fp32": 75.0} | _tensor(tf32=1100, fp16=2250, fp8=4500)
_RTX_4000_ADA = {"fp64": 0.418, "fp32": 26.7, "fp16": 26.7} | _tensor(tf32=53.4, fp16=106.9, fp8=213.8, int8=213.8)
_RTX_6000_ADA = {"fp64": 1.42, "fp32": 91.1, "fp16": 91.1} | _tensor(tf32=182.1, fp16=364.2, fp8=728.5, int8=728.5)
_MI350X = {"fp64": 72.1, "fp32": 144.2} | _tensor(fp64=72.1, fp32=144.2, fp16=2306.9, fp8=4613.7, int8=4613.7)
_MI355X = {"fp64": 78.6, "fp32": 157.3} | _tensor(fp64=78.6, fp32=157.3, fp16=2516.6, fp8=5033.2, int8=5033.2)

_ADA_PAGE = "NVIDIA's product page; its sparse fp8 rate is halved for dense, and again for fp16 and for tf32"
_CDNA4 = "256 compute units at the peak clock, with CDNA 4's operations a cycle"
_HOPPER_PAPER = "NVIDIA's H100 architecture whitepaper"
_AMPERE_PAPERS = "NVIDIA's A100 datasheet and architecture whitepaper"
_GEFORCE_PAPER = "NVIDIA's RTX Blackwell whitepaper, table 3, accumulating in fp32; fp64 is 1/64 of fp32"
_HALVED = "with its sparse rates halved"

# Each GPU is followed by the other names that drivers give it.
_GPUS: tuple[tuple[Peaks, *tuple[str, ...]], ...] = (
    (_vendor("H100 SXM", 3352, _HOPPER_PAPER, _HOPPER_SXM), "H100 80GB HBM3", "H100 SXM5", "H100 SXM5 80GB"),
    (_vendor("H100 PCIe", 2039, _HOPPER_PAPER, _HOPPER_PCIE), "H100 PCIe 80GB"),
    (_vendor("H100 NVL", 3900, f"NVIDIA's H100 product page, {_HALVED}", _HOPPER_NVL),),
    (_vendor("H200", 4800, "NVIDIA's H200 product page, which gives it the H100 SXM's rates", _HOPPER_SXM), "H200 SXM"),
    (_vendor("H200 NVL", 4800, f"NVIDIA's H200 product page, {_HALVED}", _HOPPER_NVL),),
    (_vendor("A100 SXM 80GB", 2039, _AMPERE_PAPERS, _A100), "A100 SXM4 80GB"),
    (_vendor("A100 SXM 40GB", 1555, _AMPERE_PAPERS, _A100), "A100 SXM4 40GB"),
    (_vendor("A100 PCIe 80GB", 1935, _AMPERE_PAPERS, _A100),),
    (_vendor("A100 PCIe 40GB", 1555, _AMPERE_PAPERS, _A100),),
    (_vendor("B200", 7700, f"NVIDIA's Blackwell datasheet for HGX B200, {_HALVED}", _B200),),
    (_vendor("B300", 7700, f"NVIDIA's figures for HGX B300, {_HALVED}", _B300), "B300 SXM6", "B300 SXM6 AC"),
    (_vendor("RTX 4000 Ada", 360, _ADA_PAGE, _RTX_4000_ADA), "RTX 4000 Ada Generation"),
    (_vendor("RTX 6000 Ada", 960, _ADA_PAGE, _RTX_6000_ADA), "RTX 6000 Ada Generation"),
    (_vendor("L40S", 864, "NVIDIA's L40S datasheet; fp64 is 1/64 of fp32, and fp16 equals it", _L40S),),
    (_vendor("RTX 3090", 936, _GEFORCE_PAPER, _RTX_3090),),
    (_vendor("RTX 4090", 1008, _GEFORCE_PAPER, _RTX_4090),),
    (_vendor("RTX 5090", 1792, _GEFORCE_PAPER, _RTX_5090),),
    # VF is how a virtual machine sees the card.
    (_vendor("MI300X", 5300, "AMD's ROCm documentation, MI300 microarchitecture", _CDNA3), "MI300X VF", "MI300X OAM"),
    (
        _vendor("MI325X", 6000, "AMD's MI325X product page, which gives it the MI300X's rates", _CDNA3),
        "MI325X VF",
        "MI325X OAM",
    ),
    (_vendor("MI350X", 8000, _CDNA4, _MI350X), "MI350X VF", "MI350X OAM"),
    (_vendor("MI355X", 8000, _CDNA4, _MI355X), "MI355X VF", "MI355X OAM"),
)
_BRANDS = {"nvidia", "geforce", "tesla", "rtx", "amd", "instinct"}


def _words(name: str) -> frozenset[str]:
    """Every word counts: one more, such as Ti, Laptop or MIG, makes it another GPU."""
    return frozenset(re.findall(r"[a-z0-9]+", re.sub(r"\brtx(?=\d)", "", name.lower()))) - _BRANDS


TABLE = tuple(entry[0] for entry in _GPUS)
_BY_WORDS = {_words(name): peaks for peaks, *others in _GPUS for name in (peaks.name, *others)}


def find(gpu_name: str | None) -> Peaks | None:
    """The vendor's peaks, else the ceilings that were last measured on a GPU of this name."""
    if not gpu_name:
        return None
    return _BY_WORDS.get(_words(gpu_name)) or recall(gpu_name)


def resembling(name: str) -> list[Peaks]:
    """For a name that was typed, such as A100: the entries that hold all its words."""
    return [peaks for peaks in TABLE if _words(name) and _words(name) <= _words(peaks.name)]


def remember(peaks: Peaks) -> None:
    disk.remember(_cache_name(peaks.name), asdict(peaks))


def recall(gpu_name: str) -> Peaks | None:
    try:
        peaks = Peaks(**disk.recall(_cache_name(gpu_name), needs_checksum=False))
        has_rates = all(0 < rate < math.inf for rate in (peaks.bytes_per_s, *peaks.flops_per_s.values()))
    except (TypeError, AttributeError):  # nothing is there, it is damaged, or it has another version's keys
        return None
    return peaks if has_rates and isinstance(peaks.name, str) and isinstance(peaks.source, str) else None


def _cache_name(gpu_name: str) -> str:
    return f"ceilings-{disk.key_of(sorted(_words(gpu_name)))}"
