"""The objects of `augment=[...]`, with torchvision's names, arguments and distributions.

Example:
    from liquid_tf import augment as A

    liquid_tf.dataset("data", image_size=224, augment=[A.RandAugment(2, 9), A.MixUp(alpha=0.2)])
"""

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
]
