import functools

import pytest
import tensorflow as tf
from support import batches

import liquid_tf


def noise(image, label, seed):
    return tf.random.stateless_uniform([], seed, 0, 2**40, tf.int64)


def test_each_batch_has_its_own_seed_and_a_resumed_run_gets_the_same(numbered):
    def draws(seed=3, **more):
        return batches(numbered, batch_size=16, epochs=2, map_fn=noise, seed=seed, **more)

    whole = draws()
    assert draws(start_step=5) == whole[5:]
    all_draws = whole + draws(seed=4) + draws(shard=(1, 2))
    assert len(set(all_draws)) == len(all_draws) == 20
    with pytest.raises(ValueError, match="Pass seed="):
        draws(seed=None, shuffle=False, start_step=5)


def test_a_seed_that_is_given_otherwise_is_left_alone(numbered):
    def first(map_fn):
        return (
            next(iter(liquid_tf.dataset(numbered, shuffle=False, map_fn=map_fn))).numpy().tolist()
        )

    assert first(functools.partial(lambda image, label, seed: seed, seed=7)) == 7
    assert first(lambda image, label, seed=8: seed) == 8
    assert first(lambda image, seed: seed) == list(range(32))
