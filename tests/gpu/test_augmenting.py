"""The engine augments on a GPU exactly as on the CPU."""

import numpy as np
import pytest
from augmenting import CLASSIFYING, MOVING, write
from support import EVERYTHING, assert_same, photo, totals

import liquid_tf
from liquid_tf import Loader, Targets


@pytest.mark.parametrize("recipe", CLASSIFYING)
def test_dataset_gives_the_cpus_images_and_labels(mixed, recipe):
    arguments = {**EVERYTHING, "features": None, "augment": CLASSIFYING[recipe], "remainder": "pad"}
    dataset = liquid_tf.dataset(mixed, device="gpu", **arguments)
    batches = list(dataset)
    assert "GPU" in batches[0][0].device and totals(dataset).images_on_gpu > 0
    assert_same(batches, Loader(mixed, device="cpu", **arguments))


def assert_same_on_both(folder, **arguments):
    loader = Loader(folder, device="gpu", augment=MOVING, **arguments)
    assert_same(loader, Loader(folder, device="cpu", augment=MOVING, **arguments))
    assert totals(loader).images_on_gpu > 0


def test_masks_their_weights_and_boxes_move_as_on_the_cpu(annotated):
    targets = Targets(class_map={7: 2}, class_weight={2: 3.0})
    assert_same_on_both(annotated, **EVERYTHING, targets=targets)


def test_deep_images_of_many_channels_move_as_on_the_cpu(tmp_path):
    images = [photo(20 + n, 30, 16, np.uint16, seed=n) for n in range(4)]
    assert_same_on_both(write(tmp_path, images), batch_size=None, seed=1)
