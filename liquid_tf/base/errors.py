"""The errors that users get, and checks that many arguments share."""

from collections.abc import Collection
from numbers import Integral


class InputError(ValueError):
    """A wrong argument or input file. The message gives the cause and the fix."""


def damage_error() -> type[Exception]:
    """The class of the error for a damaged dataset. It has the attribute `message`."""
    import tensorflow as tf

    return tf.errors.DataLossError


def data_loss(message: str) -> Exception:
    return damage_error()(None, None, message)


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
