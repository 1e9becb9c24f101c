"""Finds the best rule. Lowering a rule's price changes one image at a time, so all can be tried."""

from dataclasses import dataclass, replace

import numpy as np

from liquid_tf.errors import InputError
from liquid_tf.planning.costs import DECODERS, by_decoder
from liquid_tf.planning.model import Model
from liquid_tf.planning.rule import Rule
from liquid_tf.planning.units import show_bytes

# Plans this close to the fastest count as equal, and the smallest of them wins.
_CLOSE = 0.98
# Trying `dense` for each image slows a conversion, so it must make the dataset this much smaller.
_DENSE_WORTH = 1.02


@dataclass(frozen=True)
class Frontier:
    """The plans that one rule gives as its price falls, from the smallest to the fastest."""

    rule: Rule
    prices: np.ndarray
    uses: np.ndarray  # [plans, USES]


def _frontier(model: Model, rule: Rule) -> Frontier:
    seconds, weighted = rule.terms(model.sample.pixels, model.sample.sizes)
    images = np.arange(len(seconds))
    now = np.nanargmin(weighted + seconds * 1e-3, axis=1)  # The faster of two of one size.
    start, gains, changes = model.total(now), [], []
    for _ in DECODERS[2:]:  # An image has at most four forms, so three steps up.
        saved, added = seconds[images, now, None] - seconds, weighted - weighted[images, now, None]
        gain = np.divide(saved, added, out=np.zeros_like(saved), where=(saved > 0) & (added > 0))
        best, moves = gain.argmax(axis=1), gain.max(axis=1) > 0
        gains.append(gain[images, best][moves])
        changes.append((model.uses[images, best] - model.uses[images, now])[moves])
        now = np.where(moves, best, now)

    order = np.argsort(-np.concatenate(gains))
    uses = np.vstack([start, np.concatenate(changes)[order]]).cumsum(axis=0)
    # Each plan holds between two gains. Images with equal gains cannot be told apart.
    gain = np.concatenate(gains)[order]
    above, below = np.append(4 * gain.max(initial=1e-9), gain), np.append(gain, 0)
    apart = above > below * (1 + 1e-9)
    return Frontier(rule, ((above + below) / 2)[apart], uses[apart])


def _rules(model: Model) -> list[Rule]:
    """Time counts on the host or with the GPUs' help, and bytes as stored, as read, or between."""
    given, timings = model.conditions, model.conditions.timings
    slowness = [by_decoder(timings.cpu, 1)]
    if given.gpus:
        left = slowness[0] - by_decoder(timings.movable, 0)
        slowness += [left, left + by_decoder(timings.gpu, 0) * (given.cores or 1) / given.gpus]
    weights = {tuple(1 + part * (model.read_shares - 1)) for part in (0, 0.5, 1)}
    return [
        Rule(each.tolist(), list(map(float, weight)), dense)
        for each in slowness
        for weight in sorted(weights, reverse=True)
        for dense in (True, False)
    ]


def best_plan(model: Model, room: float = np.inf) -> tuple[Frontier, int]:
    """The frontier that has the best plan within `room` bytes, and the plan's place on it."""
    frontiers = [_frontier(model, rule) for rule in _rules(model)]
    places = [(frontier, place) for frontier in frontiers for place in range(len(frontier.prices))]
    uses = np.concatenate([frontier.uses for frontier in frontiers])
    sizes, budget = model.sizes(uses), model.conditions.disk_budget or np.inf
    if sizes.min() > budget:
        raise InputError(
            f"The smallest mix takes about {show_bytes(sizes.min())}, which is more than the "
            f"disk_budget of {show_bytes(budget)}."
        )
    fits = sizes <= max(min(budget, room) / (1 + model.sample.margin), sizes.min())
    rates = np.where(fits, model.rates(uses), 0)
    enough = min(_CLOSE * rates.max(), model.conditions.model_rate or np.inf)
    burdens = sizes * [_DENSE_WORTH if frontier.rule.dense else 1 for frontier, _ in places]
    return places[np.where(rates >= enough, burdens, np.inf).argmin()]


def rule_at(frontier: Frontier, place: int) -> Rule:
    return replace(frontier.rule, price=float(frontier.prices[place]))
