"""The layouts that `convert` reads. To add one, write its module and list it here."""

from liquid_tf.sources.layouts import (
    coco,
    csv,
    export,
    folders,
    jsonl,
    masks,
    parquet,
    tfrecord,
    voc,
    webdataset,
    yolo,
)

_MODULES = (folders, masks, coco, yolo, voc, csv, jsonl, webdataset, tfrecord, parquet, export)
LAYOUTS = {module.LAYOUT.name: module.LAYOUT for module in _MODULES}
