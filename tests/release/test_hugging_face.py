"""The files and the objects of the library `datasets` convert to the examples that it gives."""

import http.server
import json
import os
import re
import subprocess
import sys
import threading
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np
import pytest
from inputs import encoded, listed, write, zipped

import liquid_tf
from liquid_tf.images.files import read_image, read_mask
from liquid_tf.jobs.export import export

os.environ["HF_HUB_OFFLINE"] = "1"
datasets = pytest.importorskip("datasets")

KINDS = datasets.ClassLabel(names=["zebra", "ant", "cat"])
NOISE = np.random.RandomState(0).randint(0, 255, (40, 20, 30, 3), np.uint8)
JPEGS = [encoded(pixels, "JPEG", orientation=1 + 2 * (n % 2)) for n, pixels in enumerate(NOISE)]


def made(labels):
    count, image, value = len(labels), datasets.Image(), datasets.Value
    objects = {"bbox": datasets.List(value("float32"), length=4), "category": KINDS}
    columns = {
        "image": (image, [{"bytes": jpeg, "path": f"{n}.jpg"} for n, jpeg in enumerate(JPEGS)]),
        "annotation": (image, [{"bytes": encoded(each[..., 0] % 3)} for each in NOISE]),
        "label": (KINDS, labels),
        "objects": (datasets.List(objects), [[{"bbox": [9, 2, 5, 6], "category": 2}], []] * 20),
        "pose": (datasets.Array2D((2, 3), "float32"), list(NOISE[:, 0, :2])),
    }
    features = datasets.Features({name: feature for name, (feature, _) in columns.items()})
    return datasets.Dataset.from_dict({k: v[:count] for k, (_, v) in columns.items()}, features)


SPLITS = datasets.DatasetDict(test=made([-1] * 3), train=made([2, 0, 1, 1] * 10))


def assert_reads_as(input, expected):
    listing = listed(input)
    assert not listing.bad_files and listing.class_names == KINDS.names
    assert {example.split for example in listing.examples} == set(expected)
    for split, rows in expected.items():
        own = [example for example in listing.examples if example.split == split]
        for example, row in zip(own, rows, strict=True):
            data = example.image.read_bytes()
            assert data == JPEGS[int(example.name.removesuffix(".jpg"))]
            np.testing.assert_array_equal(read_image(data, 3, "").upright(), row["image"])
            np.testing.assert_array_equal(
                read_mask(example.mask.read_bytes(), "")[..., 0], row["annotation"]
            )
            np.testing.assert_array_equal(
                example.features["pose"], np.float32(row["pose"]), strict=True
            )
            assert example.label == (None if row["label"] < 0 else row["label"])
            assert example.boxes.tolist() == [[9, 2, 14, 8, 2]] * len(row["objects"])


def test_files_that_it_writes(tmp_path):
    for split, rows in SPLITS.items():
        for n in range(2):
            rows.shard(2, n).to_parquet(tmp_path / f"hub/data/{split}-0000{n}-of-00002.parquet")
    hub = datasets.load_dataset(str(tmp_path / "hub"), cache_dir=tmp_path / "cache")
    assert_reads_as(tmp_path / "hub", hub)
    assert_reads_as(next(tmp_path.glob("cache/**/dataset_info.json")).parent, hub)
    assert_reads_as(datasets.load_dataset(str(tmp_path / "hub"), streaming=True), hub)
    assert_reads_as(hub["test"], {"test": hub["test"]})
    SPLITS.save_to_disk(tmp_path / "saved", num_shards={"train": 3, "test": 1})
    datasets.load_from_disk(tmp_path / "saved").map(lambda _: {"more": 1})
    assert_reads_as(tmp_path / "saved", SPLITS)


def test_its_objects(tmp_path):
    rows = SPLITS["train"].shuffle(seed=1).select(range(37))
    assert_reads_as(SPLITS, SPLITS)
    for input in (rows, rows.with_format("numpy"), rows.to_iterable_dataset()):
        assert_reads_as(input, {"train": rows})
    turned = rows.to_iterable_dataset().map(lambda row: {"image": row["image"].rotate(180)})
    pixels = read_image(listed(turned).examples[0].image.read_bytes(), 3, "").upright()
    np.testing.assert_array_equal(pixels, np.asarray(rows[0]["image"])[::-1, ::-1])
    halved = rows.with_transform(lambda batch: {"image": [i.reduce(2) for i in batch["image"]]})
    assert listed(halved).sizes[0, :2].tolist() == [10, 15]


def test_paths_and_the_keys_of_any_iterable(tmp_path):
    write(tmp_path, {"a.jpg": JPEGS[0], "a.zip": zipped({"a.jpg": JPEGS[0]})})
    row = {"name": "a", "weight": 2.0, "boxes": {"boxes": [[9, 2, 14, 8]], "labels": [1]}}
    by_path = datasets.Dataset.from_list([{"image": str(tmp_path / "a.jpg"), **row}])
    by_url = datasets.Dataset.from_list([{"image": f"zip://a.jpg::{tmp_path}/a.zip", **row}])
    as_array = datasets.Dataset.from_list([{"image": NOISE[0], **row}])
    as_array = as_array.cast_column("image", datasets.Array3D((20, 30, 3), "uint8"))
    as_array = as_array.with_format("numpy", ["image"], output_all_columns=True, dtype=np.uint8)
    for input in (by_path, by_path.cast_column("image", datasets.Image()), by_url, as_array):
        [example] = listed(input).examples
        assert (example.name, example.weight) == ("a", 2)
        assert example.boxes.tolist() == [[9, 2, 14, 8, 1]]


def test_it_loads_an_export_as_an_image_folder(tmp_path):
    liquid_tf.convert(SPLITS["train"].select_columns(["image", "label"]), tmp_path / "data")
    export(tmp_path / "data", tmp_path / "files")
    files = {"train": f"{tmp_path}/files/**"}
    loaded = datasets.load_dataset("imagefolder", data_files=files, cache_dir=tmp_path / "cache")
    for row, original in zip(loaded["train"], SPLITS["train"], strict=True):
        np.testing.assert_array_equal(row["image"], original["image"])
        assert row["label"] == KINDS.names[original["label"]]


class Hub(http.server.BaseHTTPRequestHandler):
    """The part of the Hub's API that `hf://` uses, for one repository."""

    def answer(self, content, status=200):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def described(self, name):
        path = self.server.folder / name
        kind = "directory" if path.is_dir() else "file"
        return {"type": kind, "path": name, "size": path.stat().st_size, "oid": "0" * 40}

    def do_GET(self):
        path, folder = unquote(urlsplit(self.path).path), self.server.folder
        if "/resolve/main/" in path:
            first, last = re.findall(r"\d+", self.headers["Range"])
            data = (folder / path.partition("/resolve/main/")[2]).read_bytes()
            self.answer(data[int(first) : int(last) + 1], 206)
        elif "/tree/main" in path:
            inside = (folder / path.partition("/tree/main")[2].strip("/")).iterdir()
            self.answer([self.described(str(each.relative_to(folder))) for each in inside])
        else:
            self.answer({"id": "some/pets"})

    def do_POST(self):
        asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
        self.answer([self.described(n) for n in asked if (self.server.folder / n).exists()])


def test_a_repository_converts_by_its_url(tmp_path):
    for split, rows in SPLITS.items():
        rows.to_parquet(tmp_path / f"hub/data/{split}-00000-of-00001.parquet")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder = tmp_path / "hub"
        threading.Thread(target=server.serve_forever).start()
        own = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_OFFLINE": "0"}
        command = ["convert", "hf://datasets/some/pets", tmp_path / "data", "--mix=source"]
        try:
            subprocess.run(
                [sys.executable, "-m", "liquid_tf", *command], env=os.environ | own, check=True
            )
        finally:
            server.shutdown()
    for split, rows in SPLITS.items():
        options = {"features": ("label",), "shuffle": False, "batch_size": len(rows)}
        [batch] = liquid_tf.Loader(tmp_path / "data", split=split, image_size=8, **options)
        assert np.ravel(batch).tolist() == list(rows["label"])
