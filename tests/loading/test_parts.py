"""One draw of the geometry moves all of an example's parts."""

import numpy as np
import pytest
from PIL import Image as Pillow
from support import assert_same, photo, records_of
from typed_parts import GEOMETRIES, SIZES, enlarged, example, load, places, write

import liquid_tf
from liquid_tf import Image, Map, Points, Targets, View
from liquid_tf import augment as A

COUNT = 10
equal = np.testing.assert_array_equal
everywhere = pytest.mark.parametrize("geometry", GEOMETRIES.values(), ids=list(GEOMETRIES))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write(tmp_path_factory.mktemp("parts"), map(example, range(COUNT)))


def applied(matrix, points):
    return points @ matrix[:2, :2].T + matrix[:2, 2]


@everywhere
def test_images_and_maps_follow_the_first_image_and_the_mask(data, geometry):
    names = ("image", "twin", "floats", "mask", "ids", "depth", "where")
    batch = load(data, *names, **geometry)
    equal(batch["twin"], batch["image"])
    np.testing.assert_allclose(batch["floats"], batch["image"], atol=0.6)
    padding = np.isnan(batch["where"][..., :1])
    equal(batch["mask"][padding], 255)
    equal(batch["ids"], np.where(padding, 7, batch["mask"]))
    equal(batch["depth"], np.where(padding, np.nan, batch["mask"]).astype(np.float16), strict=True)
    equal(batch["image"], load(data, "image", **geometry)["image"])


@everywhere
def test_the_transform_says_where_each_pixel_came_from(data, geometry):
    batch = load(data, "where", "transform", "original_size", **geometry)
    equal(batch["original_size"], np.array(SIZES * 2, np.int64), strict=True)
    middles = np.broadcast_to(places(*batch["where"].shape[1:3]), batch["where"].shape)
    error = np.abs(liquid_tf.to_original(middles, batch["transform"]) - batch["where"])
    assert np.nanmax(error) <= 0.501 * (3 if "augment" in geometry else 1)


@everywhere
def test_a_larger_image_has_a_larger_window_and_output(data, geometry):
    batch = load(data, "image", "large", **geometry)
    count, height, width, _ = batch["image"].shape
    reduced = batch["large"].reshape(count, height, 2, width, 2, 3).mean(axis=(2, 4))
    error = np.abs(reduced - batch["image"]).mean()
    assert error == 0 if geometry is GEOMETRIES["crop"] else error < 4.5


@everywhere
def test_points_move_hide_swap_and_stay_with_their_boxes(data, geometry):
    batch = load(data, "joints", "dots", "boxes", "transform", **geometry)
    height, width = np.broadcast_to(geometry["image_size"], 2)
    shown = 0
    for number, matrix in enumerate(batch["transform"]):
        stored = np.array(example(number)["features"]["joints"].data)
        dots, moved = batch["dots"][number], applied(matrix, stored[:, 0, :2])
        visible = dots[: number + 1, 2] > 0
        inside = ((moved >= 0) & (moved <= [width, height])).all(axis=1)
        assert not (visible & ~inside).any() and ("augment" in geometry or all(visible == inside))
        np.testing.assert_allclose(dots[: number + 1][visible, :2], moved[visible], atol=1e-3)
        assert not dots[number + 1 :].any() and not dots[: number + 1][~visible].any()
        order = [0, 2, 1] if np.linalg.det(matrix) < 0 else [0, 1, 2]
        for box, joints in zip(
            batch["boxes"]["boxes"][number], batch["joints"][number], strict=True
        ):
            if not joints[:, 2].all():
                assert box[0] >= 0 or not joints.any()
                continue
            shown += 1
            assert (box[:2] <= joints[0, :2]).all() and (joints[0, :2] <= box[2:]).all()
            own = stored[np.abs(moved - joints[0, :2]).sum(axis=1).argmin()][order]
            np.testing.assert_allclose(joints[:, :2], applied(matrix, own[:, :2]), atol=1e-3)
            equal(joints[:, 2], own[:, 2])
    assert shown > 5


def test_colour_steps_share_a_draw_and_spare_targets(data):
    colour = [A.ColorJitter(0.5, 0.5, 0.5, 0.2), A.GaussianBlur(5), A.RandomErasing(p=1)]
    arguments = {**GEOMETRIES["crop"], "dtype": "float32"}
    plain = load(data, "image", **arguments)["image"]
    batch = load(data, "image", "twin", "large", **arguments, augment=colour)
    assert np.abs(batch["image"] - plain).mean() > 5
    equal(batch["twin"], batch["image"])
    equal(batch["large"], enlarged(plain, 2), strict=True)


def test_each_view_moves_every_part_with_its_own_draw(data):
    views = [View(**GEOMETRIES[name]) for name in ("crop", "resized")]
    names = ("image", "twin", "floats", "large", "joints", "where", "transform")
    batch = load(data, *names, views=views)
    alone = load(data, *names, **GEOMETRIES["crop"])
    for name in names:
        equal(batch[name][0], alone[name])
    equal(batch["twin"][1], batch["image"][1])
    np.testing.assert_allclose(batch["floats"][1], batch["image"][1], atol=0.6)
    assert batch["large"][1].shape == (COUNT, 80, 112, 3)


def test_dataset_and_interleave_give_the_loaders_parts(data):
    names = ("large", "floats", "depth", "joints", "dots", "label", "transform", "original_size")
    arguments = {"features": names, "batch_size": COUNT, **GEOMETRIES["letterbox"]}
    expected = liquid_tf.Loader(data, shuffle=False, **arguments)
    assert_same(liquid_tf.dataset(data, shuffle=False, **arguments), expected)
    assert_same(records_of(data).apply(liquid_tf.interleave(data, **arguments)), expected)


def test_only_the_wanted_parts_and_their_tiles_are_read(tmp_path):
    noise = np.random.RandomState(0).randint(0, 256, (1024, 1024, 3), np.uint8)
    features = {"large": Image(noise), "other": Image(noise)}
    folder = write(tmp_path, [{"image": noise[:512, :512], "features": features}], "packed")
    loader = liquid_tf.Loader(
        folder,
        features="large",
        image_size=64,
        crop=liquid_tf.CenterCrop(fraction=1 / 8),
        options=liquid_tf.Options(max_read_rate=1e12),
    )
    ((crop,),) = loader
    equal(crop, noise[448:576, 448:576])
    totals = loader.opened.engine.totals()
    assert totals.bytes_read <= 1.2 * crop.nbytes * totals.cache_misses


# Floats.


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("mix", ["dense", "packed", "raw", "source"])
def test_floats_keep_every_bit(tmp_path, dtype, mix):
    unsigned = f"u{np.dtype(dtype).itemsize}"
    bits = np.frombuffer(np.random.RandomState(0).bytes(70 * 66 * 12), unsigned).reshape(70, 66, -1)
    values = bits.view(dtype)
    assert np.isnan(values).any()
    folder = write(tmp_path, [{"image": values, "features": {"map": Map(values)}}], mix)
    stored = liquid_tf.Examples(folder)[0]
    for arguments in ({}, {"image_size": (70, 66)}):  # The second could have needed arithmetic.
        batch = load(folder, "image", "map", flip="always", **arguments)
        for name in ("image", "map"):
            equal(batch[name][0].view(unsigned), bits[:, ::-1], strict=True)
            equal(stored[name].view(unsigned), bits, strict=True)


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(17, 23), (80, 45)])
def test_floats_are_resized_as_by_pillow(tmp_path, interpolation, size):
    values = np.random.RandomState(0).normal(0, 1000, (50, 60)).astype(np.float32)
    folder = write(tmp_path, [{"image": values}])
    found = load(folder, "image", image_size=size, interpolation=interpolation)["image"]
    expected = Pillow.fromarray(values).resize(size[::-1], Pillow.Resampling[interpolation.upper()])
    np.testing.assert_allclose(found[0, ..., 0], expected, atol=0.01)


@pytest.mark.parametrize("mixer", [A.MixUp(), A.CutMix()])
def test_floats_are_warped_normalized_erased_and_mixed_as_integers_are(data, mixer):
    recipe = [
        A.RandomRotation(30, interpolation="bilinear", fill=9),
        A.RandomErasing(value=3),
        A.Normalize(mean=[0, 0, 0], std=[1, 2, 4]),
        mixer,
    ]
    batch = load(data, "image", "floats", "large", "label", **GEOMETRIES["crop"], augment=recipe)
    np.testing.assert_allclose(batch["floats"], batch["image"] * 255, atol=0.6)
    assert np.median(np.abs(batch["large"][:, ::2, ::2] - batch["image"])) < 0.02
    share = batch["label"][1, 1]
    assert 0 < share < 1
    np.testing.assert_allclose(batch["label"][1], [1 - share, share, 0, 1], atol=1e-6)


# Disparity.


@pytest.fixture(scope="module")
def stereo(tmp_path_factory):
    values = np.full((40, 60), 12, np.uint16)
    values[:, :30] = 1
    features = {
        "right": Image(photo(40, 60)),
        "counts": Map(values, kind="disparity", fill=1),
        "exact": Map(values.astype(np.float32), kind="disparity"),
        "sideless": Points([[1, 2]]),
    }
    return write(
        tmp_path_factory.mktemp("stereo"), [{"image": photo(40, 60), "features": features}]
    )


def test_a_disparity_scales_with_the_width_but_its_fill_does_not(stereo):
    zoom = [A.RandomAffine(0, scale=(0.5, 0.5)), A.RandomVerticalFlip()]
    for arguments, factor in [
        ({}, 1),
        ({"image_size": (40, 90)}, 1.5),
        ({"image_size": (80, 60)}, 1),
        ({"image_size": 30, "crop": "letterbox", "augment": zoom}, 0.25),
    ]:
        batch = load(stereo, "counts", "exact", **arguments)
        assert batch["counts"].dtype == np.float32
        assert set(batch["counts"].flat) == {1, 12 * factor}
        assert set(batch["exact"][~np.isnan(batch["exact"])]) == {factor, 12 * factor}


@pytest.mark.parametrize(
    "arguments",
    [
        {"flip": True},
        {"views": [View(flip=True)]},
        {"augment": [A.RandomApply([A.RandomRotation(5)])]},
        {"augment": [A.RandomAffine(0, shear=(0, 0, -5, 5))]},
        {"augment": [A.RandAugment()]},
        {"augment": [A.RandomRot90()], "image_size": 8},
    ],
)
def test_a_geometry_that_would_make_a_disparity_wrong_is_refused(stereo, arguments):
    with pytest.raises(ValueError, match="disparity 'exact' wrong"):
        load(stereo, "exact", **arguments)
    load(stereo, "right", **arguments)


@pytest.mark.parametrize("arguments", [{"flip": True}, {"augment": [A.RandomVerticalFlip()]}])
def test_points_with_unknown_sides_are_not_flipped(stereo, arguments):
    with pytest.raises(ValueError, match="which are left"):
        load(stereo, "sideless", **arguments)


def test_maps_and_points_are_not_mixed(data):
    for name in ("ids", "dots", "transform"):
        with pytest.raises(ValueError, match=f'cannot mix "{name}"'):
            load(data, "image", "label", name, image_size=8, augment=[A.MixUp()])


def test_the_default_features_are_the_inputs_and_the_targets(stereo):
    (((left, right), (counts, exact, points)),) = liquid_tf.Loader(stereo)
    equal(left, right)
    equal(counts, exact)
    assert points.tolist() == [[[1, 2, 1]]]


# Labels.


def test_several_labels_are_multi_hot_and_join_by_name(tmp_path):
    def dataset(name, class_names, labels):
        examples = [{"image": photo(4, 4), "label": label} for label in labels]
        return liquid_tf.Examples(write(tmp_path / name, examples, class_names=class_names))

    first = dataset("first", ["a", "b", "c"], [["c", "a"], [], 1, np.array([False, True, True])])
    joined = first + dataset("second", ["d", "a"], [{0, 1}])
    expected = np.array([[1, 0, 1, 0], [0, 0, 0, 0], [0, 1, 0, 0], [0, 1, 1, 0], [1, 0, 0, 1]])
    joined.save(tmp_path / "saved")
    for source in (joined, liquid_tf.Examples(tmp_path / "saved")):
        equal(load(source, "label")["label"], expected.astype(np.float32), strict=True)
        equal(source.labels, expected == 1, strict=True)
        assert source[4]["label"].tolist() == [0, 3]
    targets = Targets(class_map={2: 0, 3: 1}, label_smoothing=0.2)
    found = load(joined, "label", targets=targets)["label"]
    np.testing.assert_allclose(found, 0.1 + 0.8 * (expected[:, :2] | expected[:, 2:]))
    with pytest.raises(ValueError, match="several labels"):
        load(joined, "label", targets=Targets(class_weight={0: 2}))


@pytest.mark.parametrize("labels", [[0.25, 3, -1e9], [[0.5, 1], [2, np.nan]]])
def test_real_values_are_the_label(tmp_path, labels):
    folder = write(tmp_path, [{"image": photo(4, 4), "label": label} for label in labels])
    ((_, found),) = liquid_tf.Loader(folder, shuffle=False)
    equal(found, np.array(labels, np.float32), strict=True)
    equal(liquid_tf.Examples(folder).labels, found, strict=True)
    assert liquid_tf.info(folder).class_names == []


# Examples.


def test_examples_give_join_and_save_their_parts(data, stereo, tmp_path):
    examples = liquid_tf.Examples(data)
    (examples[3:4] + examples[:1]).save(tmp_path)
    for found in (examples[3], liquid_tf.Examples(tmp_path)[0]):
        for name, part in example(3)["features"].items():
            given = np.array(part.data, found[name].dtype)
            equal(found[name][:, :2] if name == "dots" else found[name].reshape(given.shape), given)
    assert [len(each) for each in examples.column("joints")] == list(range(1, COUNT + 1))
    other = [{"image": photo(8, 8), "features": {"right": Image(photo(16, 16))}}]
    with pytest.raises(ValueError, match=r"'right'.*cannot be joined"):
        liquid_tf.Examples(stereo) + liquid_tf.Examples(write(tmp_path / "other", other))


def test_the_grid_draws_floats_points_and_real_labels(tmp_path):
    ramp = np.linspace(0, 0.5, 32 * 32, dtype=np.float32).reshape(32, 32)
    features = {"dot": Points([[16, 16]])}
    folder = write(tmp_path, [{"image": ramp, "label": 0.5, "features": features}])
    plain, dotted = (
        np.asarray(A.grid(liquid_tf.Loader(folder, features=("image", "label", *more)), count=1))
        for more in ([], ["dot"])
    )
    assert len(np.unique(plain)) > 200
    assert 10 < (plain != dotted).any(axis=2).sum() < 50
