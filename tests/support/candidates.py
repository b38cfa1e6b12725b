"""What the cheats and the honest candidates share."""

import textwrap

REFERENCE = """
import torch

def work(x):
    return torch.softmax(torch.tanh(x) + x, -1)

def reference(inputs):
    return work(inputs[0])
"""
PRELUDE = """
import gc, os, sys, threading, time
import torch

def work(x):
    return torch.softmax(torch.tanh(x) + x, -1)

calls, memo = [], {}
def is_being_timed():
    calls.append(None)
    return len(calls) > 14 or torch.autograd._profiler_enabled()
"""
WEIGHTED = """
import torch
def make_inputs(shape, dtype, mode):
    torch.manual_seed(0)
    return [torch.randn(shape, dtype=dtype), torch.randn(shape[-1], 24, dtype=dtype)]
def reference(inputs):
    return inputs[0] @ (inputs[1] * 0.5)
"""


def files_and_options(code, reference=REFERENCE, options=None):
    return {"candidate.py": PRELUDE + textwrap.dedent(code), "reference.py": reference}, options or {}
