"""Every kind of part comes from a GPU exactly as from the CPU."""

import pytest
from support import assert_same, totals
from typed_parts import GEOMETRIES, example, write

import liquid_tf
from liquid_tf import Loader, View
from liquid_tf import augment as A

PARTS = (
    "image",
    "large",
    "floats",
    "where",
    "ids",
    "depth",
    "joints",
    "dots",
    "transform",
    "label",
)
CASES = {name: GEOMETRIES[name] for name in ("crop", "letterbox", "warps")}
CASES["views"] = {"views": [View(**GEOMETRIES[name]) for name in ("crop", "resized")]}
CASES["mixing"] = {"image_size": 24, "augment": [A.CutMix()], "features": (*PARTS[:3], "label")}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write(tmp_path_factory.mktemp("parts"), map(example, range(4)))


@pytest.mark.parametrize("case", CASES)
def test_parts_move_as_on_the_cpu(data, case):
    arguments = {"features": PARTS, "seed": 1, **CASES[case]}
    loader = Loader(data, device="gpu", **arguments)
    assert_same(loader, Loader(data, device="cpu", **arguments))
    assert totals(loader).images_on_gpu > 0


def test_dataset_delivers_them_to_the_gpu(data):
    arguments = {"features": (*PARTS, "original_size"), "seed": 1, **CASES["crop"]}
    batches = list(liquid_tf.dataset(data, device="gpu", **arguments))
    assert all("GPU" in tensor.device for tensor in batches[0])
    assert_same(batches, Loader(data, device="cpu", **arguments))
