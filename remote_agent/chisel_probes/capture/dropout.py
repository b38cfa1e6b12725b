"""Turns dropout off, since no candidate could draw the reference's random mask."""

from __future__ import annotations

import re
from typing import Any

from torch.overrides import TorchFunctionMode

# In these, the probability has one of two names, or else is the first float.
_FUNCTIONS = re.compile(r".*dropout.*|lstm|gru|rnn_(tanh|relu)|multi_head_attention_forward|scaled_dot_.*")


class NoDropout(TorchFunctionMode):  # type: ignore[misc]
    was_needed = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs, probability = list(args), dict(kwargs or {}), 0.0
        if _FUNCTIONS.fullmatch(getattr(func, "__name__", "")):
            if key := next((key for key in ("p", "dropout_p") if key in kwargs), None):
                probability, kwargs[key] = kwargs[key], 0.0
            elif place := next((place for place, value in enumerate(args) if isinstance(value, float)), None):
                probability, args[place] = args[place], 0.0
        self.was_needed |= bool(probability and kwargs.get("training", True))
        return func(*args, **kwargs)
