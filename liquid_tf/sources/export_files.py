"""What the files of an export hold. `jobs/export.py` writes them, and a layout reads them back."""

import re
from typing import Annotated
from urllib.parse import quote, unquote

import msgspec
from msgspec import Meta

from liquid_tf.sources.examples import distinct_names
from liquid_tf.storage.parts import Part

# The description is written first and the table last, so an unfinished export is known as one.
DESCRIPTION, TABLE = "liquid_tf_export.json", "metadata.csv"
IMAGE, NAME, SPLIT, LABEL, WEIGHT, MASK = OWN_COLUMNS = (
    *("file_name", "name", "split"),
    *("label", "weight", "mask_file_name"),
)

# A spreadsheet would run the first kind of text as a formula, and rewrite the others.
_NOT_TEXT = re.compile(
    r"[\s\"]*[-+=@'\uff0b\uff0d\uff1d\uff20].*"
    r"|(?!(?:0|[1-9][0-9]{0,10})\Z)\d[\d\s.,:/%e+-]*|true|false",
    re.DOTALL | re.IGNORECASE,
)
# Controls, bytes that are not UTF-8 and outer spaces would not survive. Where semicolons separate
# cells, one of those could start a formula in the middle of ours.
_UNSAFE = r"[\0-\x1f\x7f\ufeff\uffff\ud800-\udfff]|\A\s|\s\Z|;(?=[\s\"]*[-+=@])"


class FeatureColumn(msgspec.Struct):
    """An extra feature, as `storage.schema.Feature` describes it."""

    name: str
    dtype: Annotated[str, Meta(pattern=r"\A(string|bool|u?int(8|16|32|64)|float(16|32|64))\Z")]
    shape: list[Annotated[int, Meta(ge=0)] | None]


class Description(msgspec.Struct, omit_defaults=True):
    """What the images, the table and the COCO files cannot say themselves."""

    channels: Annotated[int, Meta(ge=1)]
    splits: list[str]
    class_names: list[str]
    category_ids: list[int] | None
    box_files: list[str]
    iscrowd: bool
    features: dict[str, FeatureColumn]  # By the heading of their column.
    # By the heading of their column or, for points of boxes, by their key in a COCO annotation.
    parts: dict[str, Part] = {}
    several_labels: bool = False  # A cell of the column `label` is then a JSON list of classes.
    target: FeatureColumn | None = None  # What that column has, if it has real values.

    @property
    def label_texts(self) -> list[str]:
        """What the table calls each class."""
        return distinct_names(dict(enumerate(self.class_names)))

    @property
    def coco_ids(self) -> list[int]:
        return self.category_ids or list(range(len(self.class_names)))


def points_column(part: Part) -> FeatureColumn:
    return FeatureColumn(part.name, "float32", [None, 3])


def to_cell(text: str) -> str:
    """Text that a spreadsheet would not keep gets an apostrophe, and is percent-encoded if need be.

    Bytes that are not UTF-8 are given as Python's "surrogateescape" decodes them.
    """
    if text and not _NOT_TEXT.fullmatch(text) and not re.search(_UNSAFE, text):
        return text
    return "'" + re.sub(
        f"%|{_UNSAFE}", lambda found: quote(found[0], errors="surrogateescape"), text
    )


def from_cell(cell: str) -> str:
    return unquote(cell[1:], errors="surrogateescape") if cell.startswith("'") else cell
