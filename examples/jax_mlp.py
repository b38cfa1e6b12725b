# /// script
# dependencies = ["jax"]
# ///
"""One jitted layer in JAX. No framework needs changes to be profiled.

chisel profile -f examples/jax_mlp.py
"""

import jax
import jax.numpy as jnp


@jax.jit
def layer(x, weights):
    return jnp.tanh(x @ weights).sum(axis=1)


x = jnp.ones((1024, 1024))
for _ in range(3):
    y = layer(x, x / 1024)
print(f"{jax.devices()[0].platform}: {float(y[0]):.1f}")
