"""The rule that picks each image's format, and the search for the best rule.

Lowering a rule's price changes one image at a time, so the search can try every plan.
"""

from dataclasses import dataclass, replace

import numpy as np

from liquid_tf.base.errors import InputError
from liquid_tf.base.units import show_bytes
from liquid_tf.images.formats import FORMATS, PACKED, Encodings, Format
from liquid_tf.planning.conditions import DECODERS, FORMAT_OF, by_decoder, sizes_of, typical_seconds
from liquid_tf.planning.model import Model

_PACKED = DECODERS.index(PACKED.decoders[0].name)
# For a decoder whose format is slow to encode: the least share of `packed`'s bytes that it takes.
_LEAST_SHARE = np.array([1 - (FORMAT_OF[each].most_saved or np.nan) for each in DECODERS])
_IS_SLOW = ~np.isnan(_LEAST_SHARE)


@dataclass(frozen=True)
class Rule:
    """Gives an image the decoder that minimises seconds + price * weighted bytes.

    Its methods take `pixels` as [images], and `sizes` as [images, decoders], with NaN where a
    format does not hold an image.
    """

    slowness: list[float]  # By decoder, against the typical costs.
    byte_weights: list[float]  # By decoder. Below 1 where a crop leaves bytes unread.
    tries_slow: bool = True  # Whether slow encoders, such as `dense`, may replace `packed`.
    price: float = 0  # The seconds that an added byte must save.

    def _seconds(self, pixels: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Gives NaN also where another decoder is both faster and smaller."""
        seconds = typical_seconds(pixels, sizes) * self.slowness
        beaten = (sizes[..., None] > sizes[:, None]) & (seconds[..., None] > seconds[:, None])
        beaten = beaten.any(axis=2)
        if not self.tries_slow:
            beaten[:, _IS_SLOW] |= ~beaten[:, [_PACKED]]
        seconds[beaten] = np.nan
        return seconds

    def terms(self, pixels: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Seconds and weighted bytes, with NaN for the decoders that are ruled out."""
        seconds = self._seconds(pixels, sizes)
        return seconds, np.where(np.isnan(seconds), np.nan, sizes * self.byte_weights)

    def pick(self, pixels: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Each image's decoder, by number."""
        scores = self._seconds(pixels, sizes) + self.price * sizes * self.byte_weights
        return np.fmin(scores, np.inf).argmin(axis=1)

    def format_for(self, image: Encodings) -> Format:
        """Runs the slow encoders only if their best result could change the choice."""
        quick = sizes_of(image, (each for each in FORMATS.values() if each.most_saved is None))
        at_best = np.where(_IS_SLOW, _LEAST_SHARE * quick[_PACKED], quick)
        pixels = np.full(2, image.pixel_bytes)
        choice, choice_at_best = self.pick(pixels, np.array([quick, at_best]))
        if choice != choice_at_best:
            choice = self.pick(pixels[:1], sizes_of(image)[None])[0]
        return FORMAT_OF[DECODERS[choice]]


# Plans this close to the fastest count as equal, and the smallest of them wins.
_CLOSE = 0.98
# They must stay as close if decoding takes this many times as long as it was timed. Else a few
# bytes on disk would be bought with all of the spare CPU, which training needs too.
_SLOWER_CPU = 1.25
# Trying the slow encoders lengthens a conversion, so it must make the dataset this much smaller.
_SLOW_ENCODING_WORTH = 1.02


@dataclass(frozen=True)
class Frontier:
    """The plans that one rule gives as its price falls, from the smallest to the fastest."""

    rule: Rule
    prices: np.ndarray
    uses: np.ndarray  # [plans, uses]


def _frontier(model: Model, rule: Rule) -> Frontier:
    seconds, weighted = rule.terms(model.sample.pixels, model.sample.sizes)
    images = np.arange(len(seconds))
    now = np.nanargmin(weighted + seconds * 1e-3, axis=1)  # The faster of two of one size.
    start, gains, changes = model.total(now), [], []
    for _ in range(len(FORMATS) - 1):  # Each pass moves an image up by at most one format.
        saved, added = seconds[images, now, None] - seconds, weighted - weighted[images, now, None]
        gain = np.divide(saved, added, out=np.zeros_like(saved), where=(saved > 0) & (added > 0))
        best, moves = gain.argmax(axis=1), gain.max(axis=1) > 0
        gains.append(gain[images, best][moves])
        changes.append((model.uses[images, best] - model.uses[images, now])[moves])
        now = np.where(moves, best, now)

    order = np.argsort(-np.concatenate(gains))
    uses = np.vstack([start, np.concatenate(changes)[order]]).cumsum(axis=0)
    # A plan is the best for any price between two consecutive gains, in seconds saved per byte.
    gain = np.concatenate(gains)[order]
    above, below = np.append(4 * gain.max(initial=1e-9), gain), np.append(gain, 0)
    apart = above > below * (1 + 1e-9)
    return Frontier(rule, ((above + below) / 2)[apart], uses[apart])


def _rules(model: Model) -> list[Rule]:
    """Gives a rule for each way to count time (with GPUs or not) and bytes (stored or read)."""
    given, timings = model.conditions, model.conditions.timings
    slowness = [by_decoder(timings.cpu, 1)]
    if given.gpus:
        left = slowness[0] - by_decoder(timings.movable, 0)
        slowness += [left, left + by_decoder(timings.gpu, 0) * (given.cores or 1) / given.gpus]
    weights = {tuple(1 + part * (model.read_shares - 1)) for part in (0, 0.5, 1)}
    return [
        Rule(each.tolist(), list(map(float, weight)), tries_slow)
        for each in slowness
        for weight in sorted(weights, reverse=True)
        for tries_slow in (True, False)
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
    strained, fastest = model.rates_with_slower_cpu(uses, _SLOWER_CPU), rates.argmax()
    close = (rates >= _CLOSE * rates[fastest]) & (strained >= _CLOSE * strained[fastest])
    enough = close | (rates >= (model.conditions.model_rate or np.inf))
    burdens = sizes * [
        _SLOW_ENCODING_WORTH if frontier.rule.tries_slow else 1 for frontier, _ in places
    ]
    return places[np.where(enough, burdens, np.inf).argmin()]


def rule_at(frontier: Frontier, place: int) -> Rule:
    return replace(frontier.rule, price=float(frontier.prices[place]))
