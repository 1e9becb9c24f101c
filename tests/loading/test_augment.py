"""`augment=`. tests/release/test_against_torchvision.py compares it with torchvision."""

import pickle

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from augmenting import CLASSIFYING, MOVING, NORMALIZE, load, write
from PIL import Image, ImageEnhance, ImageOps
from scipy import ndimage, stats
from support import assert_same, batches, photo, records_of

import liquid_tf
from liquid_tf import Loader, Options, Targets
from liquid_tf import augment as A
from liquid_tf.base.errors import InputError

CROPPED = {"image_size": (40, 50), "crop": "random_resized", "flip": True, "seed": 3}


@pytest.fixture(scope="module")
def one(tmp_path_factory):
    """A folder of one photo, and its pixels."""
    image = photo(45, 60) // 2 + 30
    return write(tmp_path_factory.mktemp("one"), [image]), image


@pytest.fixture(scope="module")
def packed(photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("packed")
    liquid_tf.convert(photos, folder, mix="packed", verbose=False)
    return folder


# The promise.


@pytest.mark.parametrize("recipe", CLASSIFYING)
def test_no_mix_thread_count_or_entry_point_changes_a_bit(mixed, packed, recipe):
    arguments = {**CROPPED, "augment": CLASSIFYING[recipe], "batch_size": 6, "epochs": 2}
    expected = list(Loader(packed, options=Options(threads=1), **arguments))
    assert_same(Loader(mixed, options=Options(threads=5), **arguments), expected)
    assert_same(batches(mixed, **arguments), expected)
    assert_same(Loader(mixed, start_step=5, **arguments), expected[5:])
    assert_same(pickle.loads(pickle.dumps(Loader(mixed, **arguments))), expected)


def test_interleave_augments_as_dataset_does(numbered):
    arguments = {**CROPPED, "augment": CLASSIFYING["policies"], "batch_size": 8}
    actual = records_of(numbered).apply(liquid_tf.interleave(numbered, **arguments))
    assert actual.element_spec[1].shape[1:] == [53]
    assert_same(actual, Loader(numbered, shuffle=False, **arguments))


def test_a_transform_changes_neither_the_order_nor_the_crops(mixed):
    arguments = {**CROPPED, "shuffle": True, "features": ("image", "name"), "epochs": 2}
    plain, names = load(mixed, **arguments)
    images, own_names = load(mixed, A.RandomVerticalFlip(), **arguments)
    assert names.tolist() == own_names.tolist()
    same, flipped = ((images == each).all(axis=(1, 2, 3)) for each in (plain, plain[:, ::-1]))
    assert (same | flipped).all() and 10 < flipped.sum() < 36


def test_draws_follow_the_seed_and_the_epoch_but_not_the_batch_size(mixed):
    def erased(**arguments):
        return load(mixed, A.RandomErasing(1), image_size=20, **arguments)

    first, second = np.split(erased(epochs=2), 2)
    np.testing.assert_array_equal(erased(batch_size=5), first)
    for other in (second, erased(seed=1)):
        assert (other != first).any(axis=(1, 2, 3)).all()


def test_random_transforms_need_a_seed_to_resume(numbered):
    with pytest.raises(InputError, match="Pass seed="):
        Loader(numbered, shuffle=False, augment=[A.RandomVerticalFlip()], start_step=1)
    assert len(list(Loader(numbered, shuffle=False, augment=[NORMALIZE], start_step=1))) == 1


# Colours.


@pytest.mark.parametrize(
    ("transform", "pillows"),
    [
        (A.ColorJitter(brightness=(1.7, 1.7)), lambda i: ImageEnhance.Brightness(i).enhance(1.7)),
        (A.ColorJitter(contrast=(0.4, 0.4)), lambda i: ImageEnhance.Contrast(i).enhance(0.4)),
        (A.ColorJitter(saturation=(1.5, 1.5)), lambda i: ImageEnhance.Color(i).enhance(1.5)),
        (A.ColorJitter(hue=(1 / 3, 1 / 3)), lambda i: np.roll(i, 1, axis=2)),
        (A.RandomGrayscale(1), lambda i: i.convert("L").convert("RGB")),
        (A.RandomSolarize(100, p=1), lambda i: ImageOps.solarize(i, 100)),
        (
            A.GaussianBlur((9, 5), 1.5),
            lambda i: ndimage.gaussian_filter(
                np.float64(i), (1.5, 1.5, 0), mode="mirror", radius=(2, 4, 0)
            ),
        ),
    ],
)
def test_colours_and_blurs_are_within_one_level_of_pillows_and_scipys(one, transform, pillows):
    folder, image = one
    expected = np.float64(pillows(Image.fromarray(image)))
    assert np.abs(load(folder, transform)[0] - expected).max() <= 1


def test_a_policy_draws_each_of_its_operations_as_often(one):
    folder, image = one
    drawn = load(folder, A.RandAugment(1, 15), epochs=700)
    counts = sorted(np.unique(drawn.reshape(700, -1).view("V8100"), return_counts=True)[1])
    # Nine operations have two signs.
    assert stats.chisquare(counts, [25] * 18 + [50] * 5).pvalue > 0.01
    for function in (ImageOps.equalize, ImageOps.autocontrast, lambda i: ImageOps.posterize(i, 6)):
        errors = np.abs(drawn - np.int16(function(Image.fromarray(image))))
        assert errors.max(axis=(1, 2, 3)).min() <= 1


def test_choices_and_factors_have_their_distributions(tmp_path):
    write(tmp_path, np.full((50, 2, 2, 1), 100, np.uint8))
    dim, inverted = A.ColorJitter(brightness=(0.2, 0.8)), A.RandomSolarize(0, p=1)
    transform = A.RandomApply([A.RandomChoice([dim, inverted], p=[3, 1])], p=0.8)
    values = load(tmp_path, transform, epochs=40)[:, 0, 0, 0]
    counts = [(values < 100).sum(), (values == 100).sum(), (values == 155).sum()]
    assert stats.chisquare(counts, [1200, 400, 400]).pvalue > 0.01
    assert stats.chisquare(np.bincount(values[values < 100] // 10)[2:8]).pvalue > 0.01


# Geometry.


def test_quarter_turns_are_exact_and_equally_likely(tmp_path):
    image = photo(9, 9, 5, np.uint16)
    drawn = load(write(tmp_path, [image] * 40), A.RandomRot90(), epochs=10)
    counts = [(drawn == np.rot90(image, k)).all(axis=(1, 2, 3)).sum() for k in range(4)]
    assert sum(counts) == 400 and stats.chisquare(counts).pvalue > 0.01


def test_flips_and_turns_in_a_row_give_all_eight_symmetries(tmp_path):
    image, flip = photo(9, 9), A.RandomVerticalFlip
    folder = write(tmp_path, [image] * 40)
    drawn = load(folder, flip(), A.RandomRot90(), flip(), flip(1), epochs=10)
    turned = load(folder, flip(), A.RandomRot90(), epochs=10)
    counts = [
        (drawn == np.rot90(each, k)).all(axis=(1, 2, 3)).sum()
        for each in (image, image[::-1])
        for k in range(4)
    ]
    assert sum(counts) == 400 and stats.chisquare(counts).pvalue > 0.01
    np.testing.assert_array_equal(
        load(folder, flip(), A.RandomRot90(), flip(1), epochs=10), turned[:, ::-1]
    )


@pytest.mark.parametrize(("channels", "dtype"), [(1, np.uint8), (4, np.uint8), (16, np.uint16)])
def test_a_rotation_is_scipys_for_any_samples(tmp_path, channels, dtype):
    image = photo(31, 44, channels, dtype)
    rotation = A.RandomRotation((25, 25), interpolation="bilinear", fill=70)
    expected = ndimage.rotate(
        np.float64(image), 25, reshape=False, order=1, mode="grid-constant", cval=70
    )
    # A place has 15 bits after the point, which shows in 16-bit samples at a hard edge.
    most = 1 if dtype is np.uint8 else 4
    assert np.abs(load(write(tmp_path, [image]), rotation)[0] - expected).max() <= most


def test_masks_and_boxes_move_with_the_image(annotated):
    transforms = A.RandomVerticalFlip(), A.RandomRot90(), A.RandomAffine(30, None, (0.4, 0.6), 9)
    arguments = {"image_size": 80, "flip": True, "antialias": False, "epochs": 2}
    arguments["targets"] = Targets(class_map={7: 3}, class_weight={3: 5.0}, ignore_value=99)
    loaded = load(annotated, *transforms, features=("image", "mask", "boxes"), **arguments)
    images, masks, boxes, weights = loaded
    for image, mask, (box,) in zip(images[..., 0], masks[..., 0], boxes["boxes"], strict=True):
        assert set(np.unique(mask)) == {0, 3, 99} and not image[mask == 99].any()
        assert ((image > 127) != (mask == 3)).mean() < 0.004
        y, x = np.nonzero(mask == 3)
        np.testing.assert_allclose(box, [x.min(), y.min(), x.max() + 1, y.max() + 1], atol=1.7)
    np.testing.assert_array_equal(weights, np.choose(masks[..., 0] % 98 % 4, [1, 0, 0, 5]))
    alone = load(annotated, *transforms, features="mask", **arguments)[0]
    np.testing.assert_array_equal(alone, masks)


def test_colours_and_erasing_leave_masks_and_boxes_alone(annotated):
    arguments = {**CROPPED, "features": ("mask", "boxes", "image")}
    changed = load(annotated, *CLASSIFYING["colour"], A.RandomErasing(1), **arguments)
    assert_same(changed[:2], load(annotated, **arguments)[:2])


@pytest.mark.parametrize(
    ("min_visibility", "labels"), [(0, [0, 1]), (0.45, [0, 1]), (0.55, [0])], ids=str
)
def test_boxes_that_leave_are_dropped(tmp_path, min_visibility, labels):
    boxes = {"boxes": [[15, 15, 25, 25], [5, 12, 15, 20], [0, 0, 10, 40]], "labels": [0, 1, 2]}
    write(tmp_path, [photo(40, 40)], boxes=[boxes])
    zoom, targets = A.RandomAffine(0, scale=(2, 2)), Targets(min_visibility=min_visibility)
    found = load(tmp_path, zoom, features="boxes", targets=targets)
    assert found["labels"].tolist() == [labels]
    assert found["boxes"][0].tolist() == [[10, 10, 30, 30], [0, 4, 10, 20]][: len(labels)]


# Erasing and mixing.


def test_erasing_takes_samples_before_normalize_and_normalised_values_after_it(tmp_path):
    write(tmp_path, np.full((20, 30, 30, 2), 65535, np.uint16))
    normalize, erase = A.Normalize(0.5, (0.5, 0.25)), A.RandomErasing(1, value=(0, 7))
    for transforms, patch in [((erase, normalize), [-1, -2]), ((normalize, erase), [0, 7])]:
        found = np.unique(load(tmp_path, *transforms).reshape(-1, 2), axis=0)
        np.testing.assert_allclose(found, [patch, [1, 2]], atol=1e-3)
    noisy = load(tmp_path, A.Normalize(0, 0.1), A.RandomErasing(1, value="random"))
    assert stats.kstest(noisy[noisy < 9], "norm").pvalue > 0.01


@pytest.mark.parametrize("mixer", [A.MixUp(), A.CutMix()], ids=lambda each: type(each).__name__)
def test_labels_give_each_images_share_and_padding_is_never_mixed_in(numbered, mixer):
    """The pixels of image n are n."""
    arguments = {"batch_size": 8, "remainder": "pad", "features": ("image", "label"), "epochs": 9}
    images, labels, weights = load(numbered, mixer, dtype="float32", **arguments)
    np.testing.assert_allclose(labels.sum(axis=1), 1, rtol=1e-6)
    np.testing.assert_allclose(images.mean(axis=(1, 2, 3)), labels @ np.arange(53), atol=1e-4)
    assert weights.tolist() == ([1] * 53 + [0] * 3) * 9
    last = labels.reshape(9, 56, 53)[:, 48:53].sum(axis=0) > 0
    assert [np.flatnonzero(row).tolist() for row in last] == [
        [48, 52],
        *([n - 1, n] for n in range(49, 53)),
    ]


def test_smoothing_and_class_weights_are_mixed_too(numbered):
    plain = load(numbered, A.MixUp(), features="label")
    targets = Targets(label_smoothing=0.1, class_weight={3: 5.0})
    labels, weights = load(numbered, A.MixUp(), features="label", targets=targets)
    np.testing.assert_allclose(labels, 0.9 * plain + 0.1 / 53, rtol=1e-6)
    np.testing.assert_allclose(weights, 1 + 4 * plain[:, 3], rtol=1e-6)
    assert 0 < plain[3, 3] < 1


@pytest.mark.parametrize("alpha", [0.2, 3])
def test_a_batchs_share_has_the_beta_distribution(numbered, alpha):
    labels = load(numbered, A.MixUp(alpha=alpha), features="label", batch_size=2, epochs=20)
    shares = labels.reshape(20, 53, 53).diagonal(axis1=1, axis2=2)[:, :52:2]
    assert stats.kstest(shares.ravel(), stats.beta(alpha, alpha).cdf).pvalue > 0.01


# Types.


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_normalize_gives_each_framework_its_type(one, dtype):
    folder, image = one
    exact = (image / 255 - NORMALIZE.mean) / NORMALIZE.std
    arguments = {"features": "image", "batch_size": None}
    arguments["augment"] = [A.Normalize(NORMALIZE.mean, NORMALIZE.std, dtype=dtype)]
    (plain,), (for_torch,), (for_jax,) = (
        Loader(folder, framework=name, **arguments) for name in ("numpy", "torch", "jax")
    )
    assert plain.dtype == for_jax.dtype == dtype and for_torch.dtype == getattr(torch, dtype)
    np.testing.assert_allclose(np.float64(plain), exact, float(jnp.finfo(dtype).eps) / 2, 1e-6)
    np.testing.assert_array_equal(for_torch.movedim(0, -1).float(), np.float32(plain))
    assert_same([np.asarray(for_jax), *batches(folder, **arguments)], [plain, plain])


def test_float32_gives_the_samples_unscaled(annotated):
    arguments = {**CROPPED, "features": ("image", "mask")}
    images, masks = load(annotated, *MOVING[:3], **arguments)
    floats = load(annotated, *MOVING[:3], dtype=np.float32, **arguments)
    assert_same(floats, [np.float32(images), masks])


def test_images_of_any_size_are_augmented_one_at_a_time(mixed):
    arguments = {"batch_size": None, "features": "image", "seed": 0}
    flipped = Loader(mixed, augment=[A.RandomVerticalFlip(1)], **arguments)
    assert_same(flipped, [image[::-1] for image in Loader(mixed, **arguments)])


# The grid.


def cells(sheet, side, columns, lines=0):
    """The drawings of a grid, by row and column."""
    pixels = np.asarray(sheet)[4:, 4:]
    return pixels.reshape(-1, side + 14 * lines + 4, columns, side + 4, 3)[
        :, :side, :, :side
    ].swapaxes(1, 2)


@pytest.mark.parametrize("make", [Loader, liquid_tf.dataset])
def test_the_grid_shows_the_first_examples_without_normalize_and_uses_no_epoch(mixed, make):
    arguments = {**CROPPED, "image_size": 32, "features": "image"}
    normalize = A.Normalize(NORMALIZE.mean, NORMALIZE.std, dtype="bfloat16")
    loader = make(mixed, augment=[A.RandAugment(), normalize], **arguments)
    expected = load(mixed, A.RandAugment(), shuffle=True, **arguments)[:9]
    np.testing.assert_array_equal(
        cells(A.grid(loader, count=9, side=32), 32, 3), expected.reshape(3, 3, 32, 32, 3)
    )
    assert_same(loader, Loader(mixed, augment=[A.RandAugment(), normalize], **arguments))


def test_the_grid_has_a_row_of_views_and_names_both_classes_of_a_mix(mixed, numbered):
    views = [liquid_tf.View(32), liquid_tf.View(32, augment=[A.RandomVerticalFlip(1)])]
    drawn = cells(A.grid(Loader(mixed, views=views), count=5, side=32), 32, 2, lines=1)
    assert len(drawn) == 5
    np.testing.assert_array_equal(drawn[:, 0], drawn[:, 1, ::-1])
    mixing = Loader(numbered, image_size=8, augment=[A.MixUp()])
    assert cells(A.grid(mixing, count=4, side=16), 16, 2, lines=2).shape[:2] == (2, 2)


# Refusals.


def test_what_has_no_images_to_draw_is_refused(mixed):
    with pytest.raises(InputError, match="grid takes a Loader"):
        A.grid([np.zeros((2, 8, 8, 3))])
    with pytest.raises(InputError, match="not among the features"):
        A.grid(Loader(mixed, features="label"))


def test_a_transform_takes_any_frameworks_numbers_and_names():
    assert A.Normalize(torch.tensor([0.5]), jnp.ones(1)) == A.Normalize(0.5, 1)
    assert A.RandomRotation(5, Image.Resampling.BILINEAR) == A.RandomRotation(5, "bilinear")
    assert A.MixUp(np.float32(0.25)) == A.MixUp(alpha=0.25)


def test_torchvisions_other_steps_say_what_takes_their_place():
    with pytest.raises(AttributeError, match="Pass flip=True"):
        A.RandomHorizontalFlip()


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"augment": A.MixUp()}, "must be a list"),
        ({"augment": [A.MixUp]}, r"Pass MixUp\(...\)"),
        ({"augment": [np.flipud]}, "objects from liquid_tf.augment"),
        ({"augment": [NORMALIZE, A.ColorJitter(0.1)]}, "must come before Normalize"),
        ({"augment": [A.MixUp(), A.RandomRotation(5)]}, "must come before MixUp"),
        ({"augment": [NORMALIZE, NORMALIZE]}, "Normalize twice"),
        ({"augment": [A.RandomApply([NORMALIZE])]}, "cannot be inside RandomApply"),
        ({"augment": [A.MixUp(), A.CutMix()]}, "mixes twice"),
        ({"augment": [A.RandomChoice([A.MixUp(), A.RandomErasing()])]}, "cannot hold both"),
        ({"augment": [A.MixUp()], "features": ("image", "mask")}, 'cannot mix "mask"'),
        ({"augment": [A.CutMix()], "features": ("label", "boxes")}, 'cannot mix "boxes"'),
        ({"augment": [A.MixUp()], "batch_size": None}, "at least 2"),
        ({"augment": [A.MixUp(num_classes=1000)]}, "the dataset has 3"),
        ({"augment": [A.RandomRot90()], "image_size": (8, 9)}, "square"),
        ({"augment": [A.Normalize((0.5, 0.5), 1)]}, "2 numbers, but the images have 3"),
        ({"augment": [A.Normalize(123.7, 58.4)]}, "divide it and std by 255"),
        ({"augment": [A.Normalize(0, 1e-6, dtype="float16")]}, "too large for float16"),
        ({"augment": [A.RandomErasing(value=0.5)]}, "integer from 0 to 255"),
        ({"augment": [A.RandomRotation(5, fill=256)]}, "integer from 0 to 255"),
        ({"augment": [NORMALIZE], "dtype": "float32"}, "Pass only one"),
        ({"dtype": "float16"}, "Normalize gives other floats"),
    ],
)
def test_a_combination_that_makes_no_sense_is_refused_with_the_reason(annotated, arguments, reason):
    with pytest.raises(InputError, match=reason):
        Loader(annotated, **{"image_size": 8, "features": ("image", "label")} | arguments)


@pytest.mark.parametrize(
    ("channels", "dtype", "reason"), [(3, np.uint16, "8-bit"), (4, np.uint8, "grey or RGB")]
)
def test_colour_transforms_refuse_other_samples(tmp_path, channels, dtype, reason):
    write(tmp_path, [photo(4, 4, channels, dtype)])
    with pytest.raises(InputError, match=f"RandAugment needs {reason}"):
        Loader(tmp_path, augment=[A.RandomApply([A.RandAugment()])])


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: A.RandomVerticalFlip(1.5), "p must be from 0 to 1"),
        (lambda: A.RandomRotation(float("nan")), "degrees must be from"),
        (lambda: A.RandomRotation((5, -5)), r"\(low, high\)"),
        (lambda: A.RandomRotation(5, expand=True), "share a size"),
        (lambda: A.RandomAffine(0, interpolation="bicubic"), "nearest"),
        (lambda: A.ColorJitter(hue=0.6), "hue must be from"),
        (lambda: A.GaussianBlur(4), "odd"),
        (lambda: A.RandomSolarize(0.5), "such as 128"),
        (lambda: A.RandAugment(magnitude=31), "magnitude"),
        (lambda: A.RandomChoice([A.MixUp()], p=[1, 2]), "1 number"),
        (lambda: A.RandomErasing(value=None), "takes only numbers"),
        (lambda: A.Normalize(0, 0), "std must be from"),
    ],
)
def test_a_transform_refuses_numbers_that_make_no_sense(make, reason):
    with pytest.raises(InputError, match=reason):
        make()


def test_floats_are_normalized_in_their_own_units(tmp_path):
    write(tmp_path, [np.full((4, 4, 1), 1200, np.float32)])
    (images,) = Loader(tmp_path, features="image", augment=[A.Normalize(1000, 100)])
    np.testing.assert_allclose(images, 2, rtol=1e-6)
