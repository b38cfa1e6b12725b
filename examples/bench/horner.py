# /// script
# dependencies = ["torch"]
# ///
"""Needs no GPU, only PyTorch: chisel bench examples/bench/horner.py --device cpu"""

COEFFICIENTS = (1.0, 1.0, 1 / 2, 1 / 6, 1 / 24, 1 / 120, 1 / 720)


def reference(inputs):
    (x,) = inputs
    return sum(coefficient * x.tanh() ** power for power, coefficient in enumerate(COEFFICIENTS))


def run(inputs):
    t = inputs[0].tanh()
    total = t * COEFFICIENTS[-1]
    for coefficient in COEFFICIENTS[-2:0:-1]:
        total.add_(coefficient).mul_(t)
    return total.add_(COEFFICIENTS[0])
