"""Gives each example a format."""

import math
import re
from collections.abc import Callable, Mapping

from liquid_tf.base.errors import InputError
from liquid_tf.images.formats import FORMATS, PACKED, SOURCE, Encodings, Format

AUTO = "auto"
MixLike = str | Mapping[str, float]

_NUMBER = r"(?:\d+\.?\d*|\.\d+)"
_TERM = re.compile(rf"([a-z]+)(?:\s*[:=]\s*({_NUMBER})\s*(%?))?\s*[,;]?\s*")


def _terms(mix: str) -> list[tuple[str, float]]:
    text = mix.strip().lower()
    if _TERM.sub("", text):
        raise InputError(f'mix must look like "packed" or "source:0.6,packed:0.4", not {mix!r}.')
    return [
        (name, float(share or 1) / (100 if percent else 1))
        for name, share, percent in _TERM.findall(text)
    ]


def parse_mix(mix: MixLike) -> dict[str, float]:
    """Returns each format's share, or {AUTO: 1}."""
    terms = _terms(mix) if isinstance(mix, str) else list(mix.items())
    shares = dict(terms)
    if shares == {AUTO: 1}:
        return shares
    for name, share in terms:
        if name not in FORMATS:
            raise InputError(f'mix takes {", ".join(FORMATS)}, or "auto" alone, but has {name!r}.')
        if not share >= 0:
            raise InputError(f"A share cannot be negative, but that of {name} is {share}.")
    if len(shares) < len(terms):
        raise InputError(f"mix names a format twice: {mix!r}.")
    total = sum(shares.values())
    if not math.isclose(total, 1, abs_tol=0.0101):  # Thirds may be typed as 0.33.
        raise InputError(f"The shares of mix must add up to 1, but add up to {total:g}: {mix!r}.")
    return {name: shares[name] / total for name in FORMATS if name in shares}


def assign_format(shares: dict[str, float], position: int) -> str:
    """The format at a position, such that every stretch of positions holds the whole mix."""
    *first, last = (name for name, share in shares.items() if share > 0)
    left = 1.0
    for name in first:
        before, after = (int(n * shares[name] / left + 0.5) for n in (position, position + 1))
        if after > before:
            return name
        position, left = position - before, left - shares[name]
    return last


# With no sample to plan from, an image is packed if that takes at most this many times the bytes
# of its file. Photos in PNG come to about 1, and JPEGs and screenshots to 2 or more.
_UNPLANNED_GROWTH = 1.25

# Gives a format to the image at a position of its split. It is a pure function, so that threads,
# resumed runs and Beam's workers agree.
Chooser = Callable[[int, Encodings], Format]


def choose_by_shares(shares: dict[str, float], position: int, image: Encodings) -> Format:
    """The `Chooser` for a mix that was not planned on a sample, once `shares` is bound."""
    if AUTO not in shares:
        return image.nearest(FORMATS[assign_format(shares, position)])
    grows = SOURCE.holds(image) and PACKED.size(image) > _UNPLANNED_GROWTH * SOURCE.size(image)
    return SOURCE if grows else PACKED
