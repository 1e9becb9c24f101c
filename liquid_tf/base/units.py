"""Bytes and rates, as people type and read them."""

import math
import re
from numbers import Real

from tqdm import tqdm

from liquid_tf.base.errors import InputError

Amount = float | str

_AMOUNT = re.compile(r"(?i)(\d*\.?\d+(?:e\+?\d+)?)\s*(?:([kmgtp])(i?))?(b?)(?:/s)?")


def as_number(name: str, value: object, *, zero: bool = False) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    number = float(value) if is_number else math.nan  # type: ignore[arg-type]
    if not (0 < number < math.inf or (zero and number == 0)):
        least = "from" if zero else "above"
        raise InputError(f"{name} must be a finite number {least} 0, but is {value!r}.")
    return number


def as_bytes(name: str, value: object, *, zero: bool = False) -> float:
    """Takes a number, or text such as "2e9", "200MB", "200 MB/s" and "1.5GiB"."""
    if isinstance(value, str):
        match = _AMOUNT.fullmatch(value.strip())
        if not match or (match[4] == "b" and (match[2] or "").isupper()):  # "Gb" is gigabits.
            raise InputError(
                f'{name} must be in bytes, not bits, such as 2e9, "200MB" or "1.5GiB", '
                f"but is {value!r}."
            )
        power = " kmgtp".index((match[2] or " ").lower())
        value = float(match[1]) * (1024 if match[3] else 1000) ** power
    return as_number(name, value, zero=zero)


def show_bytes(count: float) -> str:
    return tqdm.format_sizeof(count, "B") if count else "0B"
