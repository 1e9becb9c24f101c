"""Predictions map back to the stored images."""

import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support import save
from typed_parts import GEOMETRIES, NAMES, SIZES, example, load, write

import liquid_tf
from liquid_tf import Targets, to_original


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write(tmp_path_factory.mktemp("predictions"), map(example, range(len(SIZES))))


def ground_truth():
    truth, annotations = COCO(), []
    for number in range(len(SIZES)):
        given = example(number)
        for box, joints in zip(
            given["boxes"]["boxes"], given["features"]["joints"].data, strict=True
        ):
            shape = {"bbox": [*box[:2], 6, 6], "area": 36, "keypoints": np.ravel(joints).tolist()}
            ids = {"id": len(annotations) + 1, "image_id": number, "category_id": 0}
            annotations.append({**ids, **shape, "iscrowd": 0, "num_keypoints": len(NAMES)})
    images = [{"id": number} for number in range(len(SIZES))]
    truth.dataset = {"images": images, "annotations": annotations, "categories": [{"id": 0}]}
    truth.dataset["info"] = {}
    truth.createIndex()
    return truth


def average_precision(kind, key, predictions, labels):
    truth = ground_truth()
    results = [
        {"image_id": int(i), "category_id": 0, "score": 1, key: predictions[i, k].ravel().tolist()}
        for i, k in np.argwhere(labels >= 0)
    ]
    evaluation = COCOeval(truth, truth.loadRes(results), kind)
    evaluation.params.kpt_oks_sigmas = np.full(len(NAMES), 0.025)
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats[0]


def test_the_ground_truth_of_letterboxed_batches_scores_an_ap_of_1(data):
    arguments = {"image_size": 64, "crop": "letterbox", "targets": Targets(box_format="xywh")}
    batch = load(data, "boxes", "joints", "transform", **arguments)
    boxes, labels = batch["boxes"]["boxes"], batch["boxes"]["labels"]
    original = to_original(boxes, batch["transform"], box_format="xywh")
    assert average_precision("bbox", "bbox", original, labels) == pytest.approx(1)
    assert average_precision("bbox", "bbox", boxes, labels) < 0.1
    joints = to_original(batch["joints"], batch["transform"])
    assert average_precision("keypoints", "keypoints", joints, labels) == pytest.approx(1)


@pytest.mark.parametrize("format", ["xyxy", "yxyx", "xywh", "center_xywh", "center_yxhw"])
def test_flipped_boxes_come_back_in_their_format_with_their_padding(data, format):
    targets = Targets(box_format=format, max_boxes=6)
    batch = load(data, "boxes", "transform", targets=targets, **GEOMETRIES["letterbox"])
    found = to_original(batch["boxes"]["boxes"], batch["transform"], box_format=format)
    stored = liquid_tf.Loader(
        data, features="boxes", batch_size=None, shuffle=False, targets=targets
    )
    np.testing.assert_allclose(found, [each["boxes"] for each in stored], atol=1e-4)
    one = to_original(batch["boxes"]["boxes"][2], batch["transform"][2], box_format=format)
    np.testing.assert_array_equal(one, found[2])


def test_predictions_reach_the_files_that_max_size_has_shrunk(tmp_path):
    given, shapes = list(map(example, range(4))), []
    for number, each in enumerate(given):
        save(tmp_path / f"in/{number}.png", each["image"])
        shapes += [
            {"id": len(shapes) + n, "image_id": number, "category_id": 1, "bbox": [*box[:2], 6, 6]}
            for n, box in enumerate(each["boxes"]["boxes"].tolist())
        ]
    images = [{"id": number, "file_name": f"{number}.png"} for number in range(4)]
    coco = {"images": images, "annotations": shapes, "categories": [{"id": 1, "name": "a"}]}
    (tmp_path / "in/annotations.json").write_text(json.dumps(coco))
    liquid_tf.convert(tmp_path / "in", tmp_path / "out", max_size=50, verbose=False)
    batch = load(tmp_path / "out", "boxes", "transform", "original_size", **GEOMETRIES["letterbox"])
    np.testing.assert_array_equal(batch["original_size"], np.array(SIZES[:4]), strict=True)
    found = to_original(batch["boxes"]["boxes"], batch["transform"])
    for own, each in zip(found, given, strict=True):
        np.testing.assert_allclose(own[own[:, 0] >= 0], each["boxes"]["boxes"], atol=1e-4)


@pytest.mark.parametrize("shape", [(2, 5, 6), (3, 5, 4), (2,)])
def test_predictions_of_another_shape_are_refused(shape):
    with pytest.raises(ValueError, match="boxes of 4 numbers"):
        to_original(np.zeros(shape), np.stack([np.eye(3)] * 2))
