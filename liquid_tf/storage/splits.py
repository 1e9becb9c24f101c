"""The words that name splits. Reading input, writing and loading all use this one list."""

import re

# Each word, and the kind of split that it names.
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "minival"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("eval", "evaluation"), "eval"),
    **dict.fromkeys(("holdout", "heldout"), "holdout"),
    **dict.fromkeys(("predict", "prediction", "predictions", "pred"), "predict"),
    "dev": "dev",
}
_HELD_OUT = tuple(word for word, kind in SPLIT_WORDS.items() if kind != "train")


def is_held_out(split: str) -> bool:
    """Whether it is kept from training, as val2017, hold_out and public_test are.

    Such a split keeps the order of its input, and is not shuffled by default.
    """
    words = re.findall("[a-z]+", split.lower())
    if "".join(words).startswith(_HELD_OUT):
        return True
    return {SPLIT_WORDS.get(word) for word in words} - {None} in ({"val"}, {"test"})
