"""Where a run is on its path, and the tables that every source of transitions is given."""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp

from qjax.problems.alias import AliasTable
from qjax.pytrees import Array, pytree, static
from qjax.sampling.draws import Step, Stream, draw, uniform
from qjax.sampling.every_pair import RandomPairs

POLICY_BITS = 30


class Cursor(NamedTuple):
    step: Step
    state: Array
    policy: Array = None  # [s, a] cumulative integer masses, where behaviour follows the target

    def following(self, policy: Array, allowed: Array) -> Cursor:
        """The cursor under new action probabilities. Those of a diverged run may be NaN."""
        policy = jnp.where(
            jnp.isfinite(policy).all(1, keepdims=True), policy, allowed / allowed.sum(1, keepdims=True)
        )
        masses = (policy * 2**POLICY_BITS).astype(jnp.int32)
        # The likeliest action absorbs the rounding, so an action of probability 0 is never drawn.
        likeliest = jnp.arange(policy.shape[1]) == policy.argmax(1)[:, None]
        masses += likeliest * (2**POLICY_BITS - masses.sum(1, keepdims=True, dtype=jnp.int32))
        return self._replace(policy=masses.cumsum(1, dtype=jnp.int32))

    def coins(self, key: Array, size: int) -> Array:
        """For the next `size` steps."""
        return uniform(draw(key, Stream.COINS, self.step, size))


@pytree
class Tables:
    """What a sampling scheme needs beyond the problem's own tables."""

    states: AliasTable | None = None  # the law of every step's state, for independent draws
    outcomes: AliasTable | None = None  # a row a pair, for actions that come from the cursor's policy
    random: RandomPairs | None = None  # for synchronous draws
    in_chunks: bool = static(False)  # for an accelerator, where each step in turn would launch kernels
