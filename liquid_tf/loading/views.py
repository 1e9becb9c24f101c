"""`View`: one of several crops and augmentations that are made from one decoded image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from liquid_tf.base.errors import InputError
from liquid_tf.loading.augmentation import Augmentation, AugmentLike
from liquid_tf.loading.geometry import CropLike, FlipLike, Geometry, SizeLike

MOST_VIEWS = 64


@dataclass(frozen=True)
class View:
    """One view of each image, for `views=`. Each view makes its own random draws.

    The arguments are those of `dataset`, whose own `augment` follows that of every view.

    Example:
        view = liquid_tf.View(image_size=224, crop="random_resized", flip=True)
        for (first, second), labels in liquid_tf.dataset("data", views=[view, view]):
            pass
    """

    image_size: SizeLike = None
    crop: CropLike = None
    flip: FlipLike = False
    augment: AugmentLike = None

    def __post_init__(self) -> None:
        geometry = Geometry.of(self.image_size, self.crop, self.flip)
        object.__setattr__(self, "image_size", geometry.size)
        object.__setattr__(self, "augment", Augmentation.of(self.augment).transforms)


ViewsLike = Sequence[View] | None


def geometries_of(views: ViewsLike, shared: Geometry, dtype: object) -> tuple[Geometry, ...]:
    """One for each view. `shared` and `dtype` come from the arguments beside `views`."""
    if views is None:
        return ()
    if not isinstance(views, Sequence) or not all(isinstance(view, View) for view in views):
        raise InputError(f"views must be a list of liquid_tf.View objects, but is {views!r}.")
    if not 1 <= len(views) <= MOST_VIEWS:
        raise InputError(f"views takes from 1 to {MOST_VIEWS} views, but has {len(views)}.")
    if shared.size or shared.flip:
        raise InputError(
            "With views, each View has its own image_size, crop and flip. Leave those out of the "
            "other arguments."
        )

    def geometry_of(view: View) -> Geometry:
        steps = (*(view.augment or ()), *shared.augmentation.transforms)
        augmentation = Augmentation.of(steps, dtype)
        if mixers := augmentation.mixers:
            raise InputError(
                f"{type(mixers[0]).__name__} cannot be used with views, since all views of an "
                "example share one label."
            )
        own = Geometry.of(
            view.image_size, view.crop, view.flip, shared.antialias, shared.interpolation
        )
        return replace(own, augmentation=augmentation)

    return tuple(map(geometry_of, views))
