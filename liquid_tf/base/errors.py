"""The errors that users get, and checks that many arguments share."""

import functools
import re
import sys
from collections.abc import Collection
from numbers import Integral
from typing import Any

from liquid_tf.base.urls import redact_urls_in

_UNSAFE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Escapes what a terminal would obey or could not show. Newlines and tabs stay."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


class InputError(ValueError):
    """A wrong argument or input file. The message gives the cause and the fix."""

    def __init__(self, message: str = "") -> None:
        super().__init__(printable(redact_urls_in(message)))


class DamageError(Exception):
    """A stored dataset is damaged. The message names the file, and the record if there is one.

    In a program that has imported TensorFlow, it is also a `tf.errors.DataLossError`.

    Example:
        try:
            liquid_tf.info("data")
        except liquid_tf.DamageError as error:
            print(error)
    """

    message: str

    def __reduce__(self) -> tuple[Any, ...]:
        return data_loss, (self.message,)


@functools.cache
def _also(data_loss_error: type) -> type:
    return type("DataLossError", (DamageError, data_loss_error), {"__module__": __name__})


def data_loss(message: str) -> DamageError:
    message = printable(redact_urls_in(message))
    if tf := sys.modules.get("tensorflow"):
        return _also(tf.errors.DataLossError)(None, None, message)
    error = DamageError(message)
    error.message = message
    return error


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if not any(value == choice for choice in choices):
        listed = ", ".join(map(repr, choices))
        raise InputError(f"{name} must be one of {listed}, but is {value!r}.")


def check_integer(name: str, value: object, least: int, most: int = 2**63 - 1) -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        allowed = f"at least {least}" if most == 2**63 - 1 else f"from {least} to {most}"
        raise InputError(f"{name} must be an integer, {allowed}, but is {value!r}.")
