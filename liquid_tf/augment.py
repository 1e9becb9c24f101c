"""The objects of `augment=[...]`, with torchvision's names, arguments and distributions.

Example:
    from liquid_tf import augment as A

    liquid_tf.dataset("data", image_size=224, augment=[A.RandAugment(2, 9), A.MixUp(alpha=0.2)])
"""

from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import NoReturn as _NoReturn

from liquid_tf.loading.samples import grid
from liquid_tf.loading.transforms import (
    ColorJitter,
    CutMix,
    GaussianBlur,
    MixUp,
    Normalize,
    RandAugment,
    RandomAffine,
    RandomApply,
    RandomChoice,
    RandomErasing,
    RandomGrayscale,
    RandomRot90,
    RandomRotation,
    RandomSolarize,
    RandomVerticalFlip,
    TrivialAugmentWide,
)

__all__ = [
    "ColorJitter",
    "CutMix",
    "GaussianBlur",
    "MixUp",
    "Normalize",
    "RandAugment",
    "RandomAffine",
    "RandomApply",
    "RandomChoice",
    "RandomErasing",
    "RandomGrayscale",
    "RandomRot90",
    "RandomRotation",
    "RandomSolarize",
    "RandomVerticalFlip",
    "TrivialAugmentWide",
    "grid",
]

# What takes the place of torchvision's other usual steps.
_ELSEWHERE = {
    "CenterCrop": "Pass crop=liquid_tf.CenterCrop(resize=256) beside augment.",
    "Compose": "Pass a list. Inside RandomChoice, use RandomApply([...], p=1).",
    "RandomCrop": 'Pass crop="random" beside augment.',
    "RandomHorizontalFlip": "Pass flip=True beside augment.",
    "RandomResizedCrop": 'Pass crop="random_resized" beside augment.',
    "Resize": "Pass image_size= beside augment.",
    "ToDtype": "Normalize scales to 0..1 first, so Normalize(0, 1) does that alone.",
    "ToTensor": "Normalize scales to 0..1 first, so Normalize(0, 1) does that alone.",
}

if not _TYPE_CHECKING:

    def __getattr__(name: str) -> _NoReturn:
        advice = _ELSEWHERE.get(name, "")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}. {advice}".strip())
