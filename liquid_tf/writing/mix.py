"""Gives each example a format."""

import math
import re
from collections.abc import Callable, Mapping

from liquid_tf.base.errors import InputError
from liquid_tf.images.formats import DCT, DENSE, FORMATS, PACKED, SOURCE, Encodings, Format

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


# Unless the user asks for more, a dataset of JPEGs takes at most this many times their bytes.
DEFAULT_GROWTH = 1.35
# What one image may take, which leaves room for the rest of its record. Photos in PNG come to about
# 1 as `packed`, and screenshots to 2 or more.
IMAGE_GROWTH = 1.3


def default_format(
    size_in: Callable[[Format], float], is_jpeg: bool, jpeg_growth: float = IMAGE_GROWTH
) -> Format:
    """The fastest format that stays close to the size of the file. It depends on no timing.

    `size_in` gives the image's bytes in a format, or NaN if that does not hold it.
    """
    if math.isnan(file := size_in(SOURCE)):
        return DENSE if is_jpeg else PACKED
    formats, growth = ((DCT,), jpeg_growth) if is_jpeg else ((PACKED, DENSE), IMAGE_GROWTH)
    return next((format for format in formats if size_in(format) <= growth * file), SOURCE)


# Assigns a format to the image at a position of its split. It is a pure function, so that threads,
# resumed runs and Beam's workers agree. An image that the format cannot hold gets the nearest.
Chooser = Callable[[int, Encodings], Format]


def choose_by_shares(
    shares: dict[str, float], position: int, image: Encodings, jpeg_growth: float = IMAGE_GROWTH
) -> Format:
    """The `Chooser` for a mix that was not planned for a machine, once `shares` is bound."""
    if AUTO not in shares:
        return FORMATS[assign_format(shares, position)]

    def size_in(format: Format) -> float:
        return format.size(image) if format.holds(image) else math.nan

    return default_format(size_in, image.is_jpeg, jpeg_growth)
