import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import batches, by_name, photo, pillow_pixels

import liquid_tf
from liquid_tf.loading.geometry import Geometry
from liquid_tf.loading.options import BOX_FORMATS

sizes = st.tuples(st.integers(1, 300), st.integers(1, 300))


def noise(size, channels=3, dtype=np.uint8):
    """Black and white speckle, which is the hardest on rounding."""
    return np.random.RandomState(0).randint(0, 2, (*size, channels), dtype) * dtype(
        np.iinfo(dtype).max
    )


def distance(a, b):
    return np.abs(np.asarray(a, np.float64) - np.asarray(b, np.float64)).max()


@given(sizes, sizes, st.integers(1, 7))
def test_bilinear_is_within_a_level_of_tensorflow(size, target, channels):
    image = noise(size, channels)
    found = liquid_tf.preprocess(image, target, antialias=False)
    assert distance(found, tf.image.resize(image, target)) < 0.6


@given(sizes, sizes, st.sampled_from(["bilinear", "bicubic"]))
def test_resizing_is_within_a_level_of_pillow(size, target, interpolation):
    image = noise(size)
    expected = Image.fromarray(image).resize(target[::-1], Image.Resampling[interpolation.upper()])
    assert distance(liquid_tf.preprocess(image, target, interpolation=interpolation), expected) <= 1


@given(sizes, sizes, st.sampled_from(["bilinear", "bicubic"]))
def test_uint16_is_within_a_level_of_pillow_in_floats(size, target, interpolation):
    image = noise(size, 1, np.uint16)[..., 0]
    if interpolation == "bicubic":  # It overshoots, and floats are not clamped between the passes.
        image = image // 4 + 24000
    floats = Image.fromarray(image.astype(np.float32))
    expected = floats.resize(target[::-1], Image.Resampling[interpolation.upper()])
    found = liquid_tf.preprocess(image, target, interpolation=interpolation)[..., 0]
    assert distance(found, expected) <= (1.2 if interpolation == "bicubic" else 1)


def test_nearest_takes_the_pixels_that_pillow_takes():
    image = photo(45, 83)
    for target in ((16, 128), (64, 32)):
        expected = Image.fromarray(image).resize(target[::-1], Image.Resampling.NEAREST)
        assert distance(liquid_tf.preprocess(image, target, interpolation="nearest"), expected) == 0


def resize_then_center_crop(image, resize, size, interpolation="bilinear"):
    """What torchvision does to a Pillow image."""
    resized = [int(resize * side / min(image.shape[:2])) for side in image.shape[:2]]
    image = Image.fromarray(image).resize(resized[::-1], Image.Resampling[interpolation.upper()])
    spares = np.subtract(resized, size).tolist()
    top, left = (round(spare / 2) if spare >= 0 else -(-spare // 2) for spare in spares)
    return image.crop((left, top, left + size[1], top + size[0]))


@given(sizes, st.integers(1, 90), sizes, st.sampled_from(["bilinear", "bicubic"]))
def test_center_crop_with_resize_resizes_and_then_crops(size, resize, target, interpolation):
    image, target = noise(size), [side // 3 + 1 for side in target]
    crop = liquid_tf.CenterCrop(resize=resize)
    found = liquid_tf.preprocess(image, target, crop=crop, interpolation=interpolation)
    assert distance(found, resize_then_center_crop(image, resize, target, interpolation)) <= 1


@pytest.mark.parametrize(
    "crop",
    [None, liquid_tf.CenterCrop(fraction=0.875), liquid_tf.CenterCrop(resize=37), "letterbox"],
)
@pytest.mark.parametrize("filter", [{"antialias": False}, {"interpolation": "bicubic"}])
def test_preprocess_equals_the_loader(photos, mixed, crop, filter):
    geometry = {"image_size": (30, 44), "crop": crop, **filter}
    for name, image in by_name(mixed, **geometry).items():
        np.testing.assert_array_equal(
            liquid_tf.preprocess(pillow_pixels(photos / name), **geometry), image
        )


def test_center_and_letterbox_take_the_expected_pixels():
    image = photo(40, 80)
    np.testing.assert_array_equal(liquid_tf.preprocess(image, 40, crop="center"), image[:, 20:60])
    half = liquid_tf.CenterCrop(fraction=0.5)
    np.testing.assert_array_equal(liquid_tf.preprocess(image, 20, crop=half), image[10:30, 30:50])
    padded = np.pad(image, [(20, 20), (0, 0), (0, 0)])
    np.testing.assert_array_equal(liquid_tf.preprocess(image, 80, crop="letterbox"), padded)


def draw(crop, image_size=(300, 400), count=4000):
    geometry = Geometry.of((100, 100), crop, flip=True)
    return geometry.draw(1, 0, [image_size] * count).view(np.int32).reshape(count, -1).T


def test_random_resized_crops_cover_their_ranges():
    top, left, height, width, *_, flip = draw(
        liquid_tf.RandomResizedCrop(area=(0.1, 0.3), aspect=(0.5, 2))
    )
    area, aspect = height * width / 120_000, width / height
    np.testing.assert_allclose([area.min(), area.mean(), area.max()], [0.1, 0.2, 0.3], atol=0.005)
    np.testing.assert_allclose(
        [aspect.min(), np.median(aspect), aspect.max()], [0.5, 1, 2], rtol=0.04
    )
    assert (top.min(), left.min(), (top + height).max(), (left + width).max()) == (0, 0, 300, 400)
    assert 0.47 < flip.mean() < 0.53


def test_a_window_that_cannot_fit_falls_back_to_the_centre():
    assert draw("random_resized", (10, 1000), 1)[:4, 0].tolist() == [0, 493, 10, 13]


def test_scale_jitter_covers_its_range():
    _, _, height, _, _, _, placed, *_ = draw(liquid_tf.RandomCrop(scale=(0.25, 2)))
    np.testing.assert_allclose([min(placed / height), max(placed / height)], [0.25, 2], rtol=0.02)


def test_a_plain_random_crop_is_a_window_of_the_image_and_moves_each_epoch(tmp_path):
    coordinates = np.dstack(np.indices((200, 250))).astype(np.uint8)
    with liquid_tf.Writer(tmp_path) as writer:
        writer.write(coordinates)
    crops = batches(
        tmp_path, batch_size=None, image_size=(70, 90), crop="random", flip=True, epochs=20, seed=0
    )
    for crop in crops:
        top, left = map(int, crop.min(axis=(0, 1)))
        window = coordinates[top : top + 70, left : left + 90]
        assert np.array_equal(crop, window) or np.array_equal(crop, window[:, ::-1])
    assert len({crop.tobytes() for crop in crops}) == 20
    assert {crop[0, 0, 1] > crop[0, 1, 1] for crop in crops} == {False, True}


@pytest.mark.parametrize(
    "crop",
    [
        None,
        "center",
        "random_resized",
        "letterbox",
        liquid_tf.RandomCrop(scale=(0.3, 2)),
        liquid_tf.CenterCrop(resize=(101, 71)),
    ],
)
def test_image_mask_and_box_move_together(annotated, crop):
    features = ("image", "mask", "boxes")
    examples = batches(
        annotated,
        batch_size=None,
        features=features,
        image_size=(64, 80),
        crop=crop,
        flip=True,
        antialias=False,
        epochs=3,
        seed=0,
    )
    for image, mask, boxes in examples:
        inside = mask[..., 0] == 7
        assert set(np.unique(mask)) <= {0, 7, 255}
        assert (image[mask[..., 0] == 255] == 0).all()
        assert (image[inside] >= 63).all() and (image[~inside] <= 192).all()
        # A mask's pixel is set when its centre is in the box.
        x0, y0, x1, y1 = boxes["boxes"][0] if len(boxes["boxes"]) else (0, 0, 0, 0)
        y, x = np.indices(inside.shape) + 0.5
        assert inside[(x > x0) & (x < x1) & (y > y0) & (y < y1)].all()
        assert not inside[(x < x0) | (x > x1) | (y < y0) | (y > y1)].any()


def test_a_window_larger_than_the_image_pads_the_mask_with_the_ignore_value(annotated):
    stored = by_name(annotated, "mask")
    targets = liquid_tf.Targets(ignore_value=99)
    for name, mask in by_name(
        annotated, "mask", image_size=150, crop="random", targets=targets
    ).items():
        np.testing.assert_array_equal(mask[mask != 99], stored[name].ravel())


@pytest.fixture(scope="module")
def boxed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("boxed")
    with liquid_tf.Writer(folder) as writer:
        corners = [[0, 0, 10, 10], [10, 5, 30, 25], [50, 30, 90, 45]]
        writer.write(photo(40, 80), boxes={"boxes": corners, "labels": [0, 1, 2]})
        writer.write(photo(40, 80), boxes={"boxes": [], "labels": []})
    return folder


def test_boxes_are_clipped_dropped_and_padded(boxed):
    targets = liquid_tf.Targets(class_map={2: 5})
    ((_, found),) = batches(boxed, image_size=80, crop="center", shuffle=False, targets=targets)
    assert found["boxes"].tolist() == [[[0, 10, 20, 50], [60, 60, 80, 80]], [[-1] * 4] * 2]
    assert found["labels"].tolist() == [[1, 5], [-1, -1]]
    empty = by_name(boxed, "boxes")["1"]
    assert (empty["boxes"].shape, empty["labels"].shape) == ((0, 4), (0,))


def test_max_boxes_gives_a_fixed_shape_and_names_an_example_with_more(boxed):
    dataset = liquid_tf.dataset(boxed, shuffle=False, targets=liquid_tf.Targets(max_boxes=5))
    assert dataset.element_spec[1]["boxes"].shape[1:] == (5, 4)
    ((_, found),) = dataset.as_numpy_iterator()
    assert found["labels"].tolist() == [[0, 1, 2, -1, -1], [-1] * 5]
    assert (found["boxes"][0, 2:] == [[50, 30, 80, 40], [-1] * 4, [-1] * 4]).all()
    # This crop leaves two boxes, but the next might leave all three.
    few = {"image_size": 80, "crop": "center", "targets": liquid_tf.Targets(max_boxes=2)}
    with pytest.raises(ValueError, match=r"record 0 \(0\) has 3 boxes, but max_boxes is 2"):
        list(liquid_tf.Loader(boxed, **few))


# The central 40 columns hold half of box 1, and a third of what the image holds of box 2.
@pytest.mark.parametrize(
    ("crop", "share", "kept"),
    [("center", 0.33, [1, 2]), ("center", 0.5, [1]), ("center", 0.51, [-1]), (None, 1, [0, 1, 2])],
)
def test_min_visibility_drops_boxes_of_which_little_is_left(boxed, crop, share, kept):
    targets = liquid_tf.Targets(min_visibility=share)
    ((_, found),) = liquid_tf.Loader(
        boxed, image_size=80, crop=crop, shuffle=False, targets=targets
    )
    assert found["labels"][0].tolist() == kept


def test_smoothed_labels_give_the_loss_that_keras_gives_with_its_own_smoothing(annotated):
    targets = liquid_tf.Targets(label_smoothing=0.1)
    (smoothed,) = liquid_tf.Loader(annotated, features="label", shuffle=False, targets=targets)
    guesses = np.random.RandomState(0).dirichlet([1, 1, 1], 18)
    loss, one_hot = keras.losses.categorical_crossentropy, np.eye(3)[np.arange(18) % 3]
    expected = loss(one_hot, guesses, label_smoothing=0.1)
    np.testing.assert_allclose(loss(smoothed, guesses), expected, rtol=1e-5)


@pytest.mark.parametrize("field", ["label_smoothing", "max_boxes", "min_visibility"])
def test_a_target_setting_is_refused_if_it_is_out_of_range_or_has_no_effect(annotated, field):
    with pytest.raises(ValueError, match=f"{field} must be"):
        liquid_tf.Targets(**{field: 1.5})
    with pytest.raises(ValueError, match=f"{field} applies to the feature"):
        liquid_tf.Loader(annotated, image_size=8, targets=liquid_tf.Targets(**{field: 1}))


@pytest.mark.parametrize("format", BOX_FORMATS)
def test_box_formats_mean_what_they_mean_in_keras(boxed, format):
    found = by_name(boxed, "boxes", targets=liquid_tf.Targets(box_format=format))["0"]["boxes"]
    corners = keras.utils.bounding_boxes.convert_format(found[None], format, "xyxy", 40, 80)
    np.testing.assert_allclose(
        corners[0], [[0, 0, 10, 10], [10, 5, 30, 25], [50, 30, 80, 40]], atol=1e-4
    )


def test_labels_are_mapped_then_weighted_and_made_one_hot(annotated):
    targets = liquid_tf.Targets(label_mode="categorical", class_map={2: 0}, class_weight={1: 2.5})
    ((one_hot, weights),) = batches(
        annotated, features="label", shuffle=False, batch_size=19, remainder="pad", targets=targets
    )
    assert one_hot[:3].tolist() == [[1, 0], [0, 1], [1, 0]]
    assert weights.tolist() == [1, 2.5, 1] * 6 + [0]


def test_masks_are_mapped_and_weighted_by_pixel(annotated):
    geometry = {"image_size": 64, "crop": "letterbox", "shuffle": False}
    ((_, plain),) = batches(annotated, **geometry)
    targets = liquid_tf.Targets(class_map={7: 1, 255: 3}, class_weight={1: 4})
    ((_, masks, weights),) = batches(annotated, targets=targets, **geometry)
    np.testing.assert_array_equal(masks, np.where(plain == 7, 1, plain))
    np.testing.assert_array_equal(weights, np.select([plain == 7, plain == 0], [4, 1], 0)[..., 0])


def test_keras_takes_padded_masks(annotated):
    model = keras.Sequential(
        [keras.Input((8, 8, 3)), keras.layers.Conv2D(8, 1, activation="softmax")]
    )
    model.compile(
        loss="sparse_categorical_crossentropy", weighted_metrics=["sparse_categorical_crossentropy"]
    )
    padded, exact = (
        model.evaluate(
            liquid_tf.dataset(annotated, image_size=8, batch_size=5, remainder=remainder), verbose=0
        )[1]
        for remainder in ("pad", "keep")
    )
    assert padded == pytest.approx(exact, rel=1e-4)
