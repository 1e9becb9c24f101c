"""The split between devices, in a simulation with queues, and with noisy and late readings."""

import itertools

import numpy as np
import pytest

from liquid_tf.loading.policy import Balance, Reading, rebalance

BATCH = 256
IN_FLIGHT = 3  # Batches that are dealt out before the first of them is done.


def simulate(costs_at, batches, other=0.0, seed=0):
    """Each batch's shares. Device 0 spends `other` seconds on a batch, whatever its share."""
    random, devices = np.random.RandomState(seed), len(costs_at(0))
    others = np.eye(devices)[0] * other
    balance, history = Balance.even(devices), []
    free_at, unread, done_at, owed = np.zeros(devices), [[] for _ in range(devices)], [], 0
    for batch in range(batches):
        now = done_at[batch - IN_FLIGHT] if batch >= IN_FLIGHT else 0
        readings = []
        for device, jobs in enumerate(unread):
            finished = [job for job in jobs if job[0] <= now]
            jobs[:] = jobs[len(finished) :]
            examples, seconds = (sum(job[i] for job in finished) for i in (1, 2))
            readings.append(Reading(examples, seconds, sum(job[1] for job in jobs), others[device]))
        balance = rebalance(balance, readings, BATCH)
        history.append(balance.shares)
        counts, owed = np.divmod(owed + np.array(balance.shares) * BATCH, 1)
        seconds = counts * costs_at(batch) * random.lognormal(0, 0.05, devices)
        free_at = np.maximum(free_at, now) + seconds + others
        for device in range(devices):
            unread[device].append((free_at[device], int(counts[device]), seconds[device]))
        done_at.append(free_at.max())
    return np.array(history)


def slowdown(shares, costs):
    """The time that these batches take, over that of the best fixed split."""
    return (shares.mean(axis=0) * costs).max() * (1 / costs).sum()


def assert_settled(shares, costs):
    assert slowdown(shares[:10], costs) < 1.05
    assert slowdown(shares, costs) < 1.05
    # No oscillation: no share strays far from the best, though each reading is 5% off.
    best = 1 / costs / (1 / costs).sum()
    assert np.abs(shares / best - 1).max() < 0.12


SPEEDS = [(1, 1), (1, 2), (1, 8), (8, 1), (1, 3, 8), (1, 2, 4, 8), (1, 8, 8, 8, 5)]


@pytest.mark.parametrize(("speeds", "seed"), list(itertools.product(SPEEDS, range(3))))
def test_it_nears_the_best_split_within_50_batches_and_again_after_a_slowdown(speeds, seed):
    before = 1e-3 / np.array(speeds)
    after = before * ([1] * (len(speeds) - 1) + [2])
    shares = simulate(lambda batch: before if batch < 150 else after, 300, seed=seed)
    assert_settled(shares[40:150], before)
    assert_settled(shares[190:], after)
    np.testing.assert_allclose(shares.sum(axis=1), 1)


def test_a_host_that_source_images_keep_busy_takes_less():
    costs = np.array([1e-3, 1e-3])
    half_busy = simulate(lambda _: costs, 100, other=BATCH * 1e-3 / 2)[50:, 0]
    assert half_busy.mean() == pytest.approx(0.25, abs=0.02)
    assert simulate(lambda _: costs, 100, other=BATCH * 1e-3 * 2)[50:, 0].max() < 0.01


def test_a_device_that_was_hopeless_gets_work_again():
    shares = simulate(lambda batch: np.array([1.0 if batch < 50 else 1e-3, 1e-3]), 150)
    assert shares[45, 0] < 0.01 and shares[-1, 0] > 0.45


def test_work_moves_away_from_a_queue():
    readings = [Reading(100, 0.1), Reading(100, 0.1, queued=1000)]
    assert rebalance(Balance.even(2), readings, 200).shares[1] < 0.45
