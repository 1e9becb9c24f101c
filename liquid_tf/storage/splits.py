"""What the name of a split says."""

_HELD_OUT = ("val", "test", "eval", "dev")


def is_held_out(split: str) -> bool:
    """Whether it is kept from training. Such a split is not shuffled by default."""
    return split.startswith(_HELD_OUT)
