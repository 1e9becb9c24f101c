"""The errors that are the user's to mend, and checks that many arguments share."""

from collections.abc import Collection
from numbers import Integral

import tensorflow as tf


class InputError(ValueError):
    """A wrong argument or input file. The message gives the cause and the remedy."""


def data_loss(message: str) -> Exception:
    return tf.errors.DataLossError(None, None, message)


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
