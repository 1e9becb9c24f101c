"""What a mask's values mean depends on the values, and not on how they arrive."""

import json

import numpy as np
import pytest
from converting import contents, convert, sound_manifest
from converting import five_to_a_shard as five_to_a_shard
from support import batches, by_name, photo

import liquid_tf
from liquid_tf.images.drawing import draw
from liquid_tf.jobs.remix import remix


def stripe(value, dtype=np.uint8):
    mask = np.zeros((20, 24), dtype)
    mask[:, :4] = value
    return mask


def examples(*masks, seed=0):
    return [(photo(20, 24, seed=seed + n), mask) for n, mask in enumerate(masks)]


def write(folder, *masks):
    with liquid_tf.Writer(folder, mix="raw") as writer:
        for image, mask in examples(*masks):
            writer.write(image, mask=mask)
    return folder


def padding_and_weight(folder, value=255):
    targets = liquid_tf.Targets(class_weight={0: 0.5})
    ((_, masks, weights),) = batches(folder, image_size=24, crop="letterbox", targets=targets)
    return masks[0, 0, 0, 0], weights[masks[..., 0] == value].max()


def test_white_is_the_object_after_writer_append_and_remix(tmp_path):
    out = write(tmp_path / "out", stripe(0), stripe(255))
    assert padding_and_weight(out) == (0, 1)
    convert(examples(stripe(0), seed=9), out, append=True)
    remix(out, tmp_path / "remixed", mix="packed")
    assert padding_and_weight(tmp_path / "remixed") == (0, 1)
    np.testing.assert_array_equal(by_name(out, "mask")["1"][..., 0], stripe(255))


@pytest.mark.parametrize(("first", "expected"), [(0, (0, 1)), (1, (255, 0))])
def test_an_append_of_white_looks_at_the_stored_masks(tmp_path, first, expected):
    out = convert(examples(stripe(0), stripe(first)), tmp_path)
    assert "binary_masks" not in json.loads((out / "manifest.json").read_text())
    assert padding_and_weight(convert(examples(stripe(255), seed=9), out, append=True)) == expected


def test_an_append_cannot_turn_stored_objects_into_ignored_pixels(tmp_path):
    before = contents(convert(examples(stripe(255)), tmp_path))
    with pytest.raises(ValueError, match="the mask of 1 has other values"):
        convert(examples(stripe(255), stripe(1), seed=9), tmp_path, append=True)
    assert contents(tmp_path) == before


def test_a_white_object_is_drawn_and_its_background_is_not():
    images = np.full((1, 20, 24, 3), 90, np.uint8)
    drawing = draw(images, stripe(255)[None, ..., None], binary_masks=True)
    np.testing.assert_array_equal((drawing != images).any(axis=-1)[0], stripe(255) > 0)


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.int64, np.uint32])
def test_wide_integers_give_what_uint8_gives(tmp_path, dtype):
    wide = write(tmp_path / "wide", stripe(1, dtype), stripe(255, dtype))
    assert padding_and_weight(wide) == (255, 0)
    narrow = write(tmp_path / "narrow", stripe(1), stripe(255))
    assert contents(wide) == contents(narrow)


def test_a_late_id_past_255_widens_the_masks_before_it(tmp_path):
    masks = [stripe(value, np.int64) for value in (*range(249, 256), 300, 2, 3, 4, 5)]
    found = by_name(write(tmp_path, *masks), "mask")
    np.testing.assert_array_equal(
        np.stack(list(found.values()))[..., 0], np.uint16(masks), strict=True
    )
    assert len(sound_manifest(tmp_path).splits["train"].shards) == 3
