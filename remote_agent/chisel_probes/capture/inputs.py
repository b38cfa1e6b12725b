"""Python source for a random tensor with the shape, strides, dtype and kind of values that a real one has."""

from __future__ import annotations

import torch

from chisel_probes.capture.source import Unwritable, literal

_LEAST_DEVIATION = 0.02  # for a norm's weights of all ones, which a wrong kernel could otherwise ignore
_MASKED = -1e4  # an additive mask has this or less where nothing may be attended to


def maker(tensor: torch.Tensor, name: str) -> str:
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    if not is_plain or tensor.is_quantized or tensor.is_nested or tensor.is_meta:
        raise Unwritable("it uses a tensor that is sharded, sparse or quantized")
    stored = tensor.detach()[tuple(slice(0, None if step else 1) for step in tensor.stride())]
    text = _values(stored, name, is_weight=isinstance(tensor, torch.nn.Parameter))
    if not stored.is_contiguous():
        text = f"torch.empty_strided({tuple(stored.shape)}, {stored.stride()}, dtype={stored.dtype}).copy_({text})"
    elif stored.dtype not in (torch.float32, torch.int64):
        text += f".to({stored.dtype})"
    return text if stored.shape == tensor.shape else f"{text}.expand({tuple(tensor.shape)})"


def _values(tensor: torch.Tensor, name: str, is_weight: bool) -> str:
    shape = tuple(tensor.shape)
    if tensor.is_complex() or not tensor.numel():
        return f"torch.{'randn' if tensor.numel() else 'empty'}({shape}, dtype={tensor.dtype})"
    values = tensor.float() if tensor.is_floating_point() else tensor.long()
    if not is_weight and (mask := _mask(values, name)):
        return mask
    if tensor.is_floating_point():
        return _normal(values.nan_to_num(0, 0, 0), shape)
    low, high = values.min().item(), values.max().item()
    if tensor.dtype == torch.int64 and low < -1 < high and ((values >= 0) | (values == low)).all():
        low = values[values >= 0].min().item()  # a label such as -100 is ignored, and -99 would be out of range
    return f"torch.randint({low}, {high + 1}, {shape})"


def _normal(values: torch.Tensor, shape: tuple[int, ...]) -> str:
    low, high, mean = values.min().item(), values.max().item(), values.mean().item()
    deviation = values.std().item() if low < high else _LEAST_DEVIATION * (abs(mean) or 1)
    # A variance has to stay positive, and a probability under 1.
    return f"torch.normal({mean:#.3g}, {deviation:#.3g}, {shape})" + (
        f".clamp({low:.7g}, {high:.7g})" if 0 <= low < high else ""
    )


def _mask(values: torch.Tensor, name: str) -> str | None:
    """Returns None unless the values are a mask's, or one number that is a setting."""
    shape, low, high = tuple(values.shape), values.min().item(), values.max().item()
    if low == high:
        return f"torch.full({shape}, {literal(low, repr)})" if "mask" in name.lower() or not shape else None
    if values.numel() > 2 and ((values == high) | (values == low)).all():
        if _is_causal(values == low):  # in this kind, True means masked
            low, high = high, low
        return f"torch.where({_pattern(values == high)}, {literal(high, repr)}, {literal(low, repr)})"
    is_kept = values > _MASKED
    if values.is_floating_point() and low <= _MASKED < high and values[is_kept].min() > _MASKED / 2:
        return f"torch.where({_pattern(is_kept)}, {_normal(values[is_kept], shape)}, {literal(low, repr)})"
    return None


def _is_causal(is_kept: torch.Tensor) -> bool:
    return is_kept.dim() > 1 and is_kept.shape[-2] > 1 and not is_kept.triu(1).any()


def _pattern(is_kept: torch.Tensor) -> str:
    shape = tuple(is_kept.shape)
    if not _is_causal(is_kept):
        return f"torch.rand({shape}) < {is_kept.float().mean().item():.2g}"
    share = is_kept.sum().item() / torch.ones_like(is_kept).tril().sum().item()
    if share == 1:
        return f"torch.ones({shape}).tril().bool()"
    return f"(torch.rand({shape}) < {share:.2g}).tril() | torch.eye{shape[-2:]}.bool()"  # no row is all masked
