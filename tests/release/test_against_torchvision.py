"""Each transform against torchvision's at fixed parameters, and the draws against torchvision's.

docs/augmentation.md states these bounds.
"""

import numpy as np
import pytest
import torch
from augmenting import NORMALIZE, load, write
from PIL import Image
from scipy import stats
from support import REAL, photo
from torchvision_transforms import tv_tensors, v2

from liquid_tf import augment as A

HEIGHT, WIDTH = 75, 98
LEAST_P = 1e-3  # Of a test of distributions. Both sides are seeded.


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module", params=[3, 1], ids=["RGB", "grey"])
def stored(request, tmp_path_factory):
    """A folder and its images: waves, dim waves, noise, and real photos if there are any."""
    images = [photo(HEIGHT, WIDTH), photo(HEIGHT, WIDTH, seed=1) // 3 + 40]
    images.append(np.random.RandomState(0).randint(0, 256, images[0].shape).astype(np.uint8))
    for path in sorted(REAL.glob("kodak/*.png"))[:3]:
        images.append(np.asarray(Image.open(path).convert("RGB").resize((WIDTH, HEIGHT))))
    images = np.stack(images)[..., : request.param].copy()
    return write(tmp_path_factory.mktemp("stored"), images), images


def applied(transform, images):
    """In floats, so that differences do not wrap around."""
    each = [transform(torch.from_numpy(image).movedim(-1, 0).contiguous()) for image in images]
    return torch.stack(each).movedim(1, -1).float().numpy()


def both(stored, name, *arguments, **named):
    folder, images = stored
    ours, theirs = (getattr(module, name)(*arguments, **named) for module in (A, v2))
    return load(folder, ours), applied(theirs, images)


def fixed(value):
    return value, value


@pytest.mark.parametrize(
    ("name", "arguments", "most"),
    [
        ("RandomVerticalFlip", {"p": 1}, 0),
        ("RandomGrayscale", {"p": 1}, 1),
        *(("RandomSolarize", {"threshold": each, "p": 1}, 0) for each in (0, 100.5, 128, 255)),
        *(
            ("ColorJitter", {what: fixed(factor)}, 1)
            for what in ("brightness", "contrast", "saturation")
            for factor in (0, 0.37, 0.9, 1.4, 2)
        ),
        *(("ColorJitter", {"hue": fixed(turn)}, 1) for turn in (-0.5, -0.1, 0.013, 0.3, 0.5)),
        *(
            ("GaussianBlur", {"kernel_size": size, "sigma": sigma}, 1)
            for size in (3, (5, 9), 23, 63)
            for sigma in (0.1, 0.6, 2.0, 12.0)
        ),
    ],
    ids=str,
)
def test_colours_and_filters_match(stored, name, arguments, most):
    ours, theirs = both(stored, name, **arguments)
    assert np.abs(ours - theirs).max() <= most


WARPS = [
    ("RandomRotation", {"degrees": fixed(10)}),
    ("RandomRotation", {"degrees": fixed(-133.3), "center": [20, 50], "fill": 200}),
    ("RandomAffine", {"degrees": fixed(25), "scale": fixed(0.71), "fill": 7}),
    ("RandomAffine", {"degrees": fixed(-8), "scale": fixed(1.3), "shear": (12, 12, -20, -20)}),
    ("RandomAffine", {"degrees": 0, "shear": fixed(-31), "center": [0, 0]}),
]


@pytest.mark.parametrize(("name", "arguments"), WARPS, ids=str)
def test_bilinear_warps_match_within_one_level(stored, name, arguments):
    folder, images = stored
    ours = load(folder, getattr(A, name)(**arguments, interpolation="bilinear")).astype(float)
    # torchvision fades the edge twice, to black and then to the fill. Without a fill, it does not.
    fill = arguments.get("fill", 0)
    theirs = getattr(v2, name)(**arguments | {"fill": None}, interpolation="bilinear")
    assert np.abs(ours - (applied(theirs, images - np.float32(fill)) + fill)).max() <= 1


@pytest.mark.parametrize(("name", "arguments"), WARPS, ids=str)
def test_nearest_warps_differ_only_where_two_pixels_are_as_near(stored, name, arguments):
    ours, theirs = both(stored, name, **arguments)
    assert (ours != theirs).any(axis=-1).mean() < 0.001


@pytest.mark.parametrize(("name", "arguments"), WARPS, ids=str)
def test_boxes_move_as_torchvisions_do(tmp_path, name, arguments):
    boxes = [[30, 25, 50, 45], [10.5, 30, 70, 52.25], [0, 0, WIDTH, HEIGHT]]
    write(tmp_path, [photo(HEIGHT, WIDTH)], boxes=[{"boxes": boxes, "labels": [0, 0, 0]}])
    ours = load(tmp_path, getattr(A, name)(**arguments), features="boxes")["boxes"][0]
    given = tv_tensors.BoundingBoxes(
        boxes, format="XYXY", canvas_size=(HEIGHT, WIDTH), clamping_mode="hard"
    )
    np.testing.assert_allclose(ours, getattr(v2, name)(**arguments)(given), atol=1e-3)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_normalize_matches_to_the_last_place_of_its_type(stored, dtype):
    folder, images = stored
    mean, std = (each[: images.shape[-1]] for each in (NORMALIZE.mean, NORMALIZE.std))
    theirs = v2.Compose([v2.ToDtype(torch.float32, scale=True), v2.Normalize(mean, std)])
    ours = load(folder, A.Normalize(mean, std, dtype=getattr(torch, dtype)))
    assert ours.dtype.name == dtype
    rounding = torch.finfo(getattr(torch, dtype)).eps / 2
    np.testing.assert_allclose(ours.astype(float), applied(theirs, images), rounding, 1e-6)


def outcomes(policy, image, magnitudes):
    """Each image that one of torchvision's operations can make, and how likely it is."""
    found, space = [], policy._AUGMENTATION_SPACE
    for name, (strengths, signed) in space.items():
        strengths = strengths(policy.num_magnitude_bins, *image.shape[:2])
        own = [0.0] if strengths is None else strengths[magnitudes].tolist()
        own += [-each for each in own if signed]
        for strength in own:

            def operation(image, given=(name, strength, policy.interpolation, policy._fill)):
                return policy._apply_image_or_video_transform(image, *given)

            found.append((applied(operation, [image])[0], 1 / len(space) / len(own)))
    return zip(*found, strict=True)


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear"])
@pytest.mark.parametrize(
    ("name", "arguments", "magnitudes"),
    [
        ("RandAugment", {"num_ops": 1, "magnitude": 9}, [9]),
        ("RandAugment", {"num_ops": 1, "magnitude": 29}, [29]),
        ("TrivialAugmentWide", {"num_magnitude_bins": 3}, [0, 1, 2]),
    ],
    ids=str,
)
def test_a_policy_makes_torchvisions_images_as_often(
    tmp_path, name, arguments, magnitudes, interpolation
):
    image = (photo(37, 46) * 0.8 + 20).astype(np.uint8)
    ours, theirs = (
        getattr(module, name)(**arguments, interpolation=interpolation) for module in (A, v2)
    )
    possible, shares = map(np.array, outcomes(theirs, image, magnitudes))
    # Equal outcomes, such as all at a magnitude of 0, count as one.
    possible, kinds = np.unique(possible, axis=0, return_inverse=True)
    shares = np.bincount(kinds.ravel(), shares)
    drawn = load(write(tmp_path, [image] * 50), ours, epochs=80)
    counts = np.zeros(len(possible))
    for made, count in zip(*np.unique(drawn, axis=0, return_counts=True), strict=True):
        errors = np.abs(possible - made)
        nearest = errors.mean(axis=(1, 2, 3)).argmin()
        assert (errors[nearest] > 1).mean() <= (0.002 if interpolation == "nearest" else 0)
        counts[nearest] += count
    assert stats.chisquare(counts, shares * len(drawn)).pvalue > LEAST_P


def assert_alike(ours, theirs):
    """Each column is one measure of many draws."""
    assert stats.ks_2samp(ours, theirs, method="asymp").pvalue.min() > LEAST_P


def moments(images):
    """The amount, the centre and the spread of what is bright in the first channel."""
    bright = images[..., 0].astype(float)
    y, x = np.indices(bright.shape[1:])
    return np.stack([(bright * by).mean(axis=(1, 2)) for by in (1, x, y, x * x, x * y, y * y)], 1)


@pytest.mark.parametrize(
    "make",
    [
        lambda m: m.RandomErasing(0.7),
        lambda m: m.RandomErasing(1, scale=(0.4, 0.9), ratio=(0.1, 1.2)),
        lambda m: m.RandomRotation((-10, 50)),
        lambda m: m.RandomAffine(20, (0.1, 0.3), (0.6, 1.2), (-5, 20, 0, 10)),
        lambda m: m.RandomAffine(0, translate=(0.2, 0.05)),
        lambda m: m.RandomApply([m.RandomVerticalFlip(0.6), m.RandomSolarize(99, 0.3)], p=0.7),
        lambda m: m.RandomChoice([m.RandomVerticalFlip(1), m.RandomErasing(1)], p=[1, 3]),
    ],
)
def test_regions_and_warps_are_drawn_as_torchvisions(tmp_path, make):
    image = np.full((30, 41, 3), 50, np.uint8)
    image[5:14, 8:30] = 250
    ours = load(write(tmp_path, [image] * 50), make(A), epochs=40)
    assert_alike(moments(ours), moments(applied(make(v2), [image] * 2000)))


@pytest.mark.parametrize(
    "make",
    [lambda m: m.ColorJitter(0.8, 0.8, 0.8, 0.2), lambda m: m.GaussianBlur(7, (0.5, 2))],
)
def test_colours_and_blurs_are_drawn_as_torchvisions(tmp_path, make):
    image = np.random.RandomState(0).randint(0, (256, 200, 90), (16, 16, 3)).astype(np.uint8)
    ours = load(write(tmp_path, [image] * 50), make(A), epochs=40)
    theirs = applied(make(v2), [image] * 2000)
    assert_alike(ours.std(axis=(1, 2)), theirs.std(axis=(1, 2)))


@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
@pytest.mark.parametrize("alpha", [0.2, 1.0, 4.0])
def test_mixing_is_drawn_and_paired_as_torchvisions(tmp_path, name, alpha):
    images = np.zeros((3, 21, 30, 1), np.uint8)
    images[0] = 255
    arguments = {"features": ("image", "label"), "dtype": "float32", "epochs": 1500}
    ours, our_labels = load(write(tmp_path, images), getattr(A, name)(alpha=alpha), **arguments)
    mix, batch = getattr(v2, name)(alpha=alpha, num_classes=3), torch.tensor(images).movedim(-1, 1)
    drawn = [mix(batch.float(), torch.arange(3)) for _ in range(1500)]
    theirs, their_labels = map(torch.cat, zip(*drawn, strict=True))
    assert_alike(moments(ours[1::3]).round(1), moments(theirs[1::3, 0, ..., None].numpy()).round(1))
    assert_alike(our_labels[1::3].round(4), their_labels[1::3].numpy().round(4))
