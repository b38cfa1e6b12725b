"""An MLP in JAX whose gradient is compiled, while its Adam update runs one operation at a time."""
import argparse
import time

import jax
import jax.numpy as jnp

p = argparse.ArgumentParser()
p.add_argument("--fixed", action="store_true", help="jit the whole step")
p.add_argument("--steps", type=int, default=60)
args = p.parse_args()


def loss_of(params, x, y):
    for w, b in params:
        x = jax.nn.relu(x @ w + b)
    return jnp.mean((x - y) ** 2)


def train_step(params, m, v, x, y):
    loss, grads = gradient(params, x, y)
    m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, grads)
    v = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, v, grads)
    params = jax.tree.map(lambda p, m, v: p - 1e-4 * m / (jnp.sqrt(v) + 1e-8), params, m, v)
    return params, m, v, loss


gradient = jax.jit(jax.value_and_grad(loss_of))
if args.fixed:
    train_step = jax.jit(train_step)
keys = jax.random.split(jax.random.key(0), 10)
params = [(jax.random.normal(key, (1024, 1024)) / 32, jnp.zeros(1024)) for key in keys[2:]]
m = v = jax.tree.map(jnp.zeros_like, params)
x, y = (jax.random.normal(key, (4096, 1024)) for key in keys[:2])
for step in range(args.steps + 5):
    if step == 5:
        jax.block_until_ready(params)
        t0 = time.perf_counter()
    params, m, v, loss = train_step(params, m, v, x, y)
jax.block_until_ready(params)
print(f"STEP_MS {(time.perf_counter() - t0) / args.steps * 1e3:.3f} loss {loss:.3f}")
