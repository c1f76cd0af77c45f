"""A JAX loop: jax_loop.py [own_hook]."""

import contextlib
import sys

import jax

step = contextlib.nullcontext
if "own_hook" in sys.argv:
    import stepscope

    step = stepscope.Profiler("named-by-script").step

update = jax.jit(lambda weights: jax.numpy.tanh(weights @ weights))
weights = jax.numpy.ones((200, 200))
for _ in range(30):
    with step():
        weights = update(weights)
