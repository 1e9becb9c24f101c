"""What a dataset holds, from its manifest alone."""

from collections import Counter
from dataclasses import dataclass

from tqdm import tqdm

from liquid_tf.base.errors import printable
from liquid_tf.base.paths import PathLike, locate
from liquid_tf.images.formats import FORMATS
from liquid_tf.storage.manifest import Manifest, read_manifest
from liquid_tf.storage.splits import is_held_out


@dataclass(frozen=True)
class Info:
    """Describes one split of a dataset."""

    length: int
    class_names: list[str]
    features: tuple[str, ...]
    image_shape: tuple[int | None, int | None, int]  # None where the images differ.
    dtype: str
    mix: dict[str, float]  # Each format's share of the examples.
    bytes: int  # The size of the shards.
    splits: dict[str, int]  # The length of every split.
    category_ids: list[int] | None  # COCO's id of each label.
    category_labels: dict[int, int] | None  # The label of each of COCO's ids.


def info(path: PathLike, *, split: str | None = None) -> Info:
    """Describes a split of a dataset. It reads only the manifest.

        info = liquid_tf.info("data", split="train")
        print(info.length, info.class_names)

    Args:
        path: The dataset's folder.
        split: The split to describe. The default is "train", or else the first that there is.
    """
    manifest = read_manifest(locate(path))
    if split is None and "train" not in manifest.splits:
        split = min(manifest.splits, key=is_held_out)
    chosen = manifest.splits[manifest.choose_split(split)]
    height, width = chosen.image_size or (None, None)
    return Info(
        length=chosen.length,
        class_names=manifest.class_names,
        features=manifest.schema.features,
        image_shape=(height, width, manifest.schema.channels),
        dtype=manifest.schema.dtype,
        mix=chosen.mix,
        bytes=chosen.size,
        splits={name: each.length for name, each in manifest.splits.items()},
        category_ids=manifest.category_ids,
        category_labels=manifest.category_labels,
    )


def summary(manifest: Manifest) -> str:
    """The whole dataset, for people: examples, classes, and bytes per format against the input."""
    examples, stored, given = Counter[str](), Counter[str](), Counter[str]()
    for split in manifest.splits.values():
        examples.update(split.examples)
        stored.update(split.stored_bytes)
        given.update(split.input_bytes)
    schema, names, total = manifest.schema, manifest.class_names, examples.total()
    sizes = {tuple(split.image_size or ()) for split in manifest.splits.values()}
    size = "x".join(map(str, sizes.pop())) if len(sizes) == 1 else ""
    listed = ", ".join(map(repr, names[:5])) + (", ..." if len(names) > 5 else "")

    kinds = {"mask": schema.mask_dtype} | {each.name: each.kind for each in schema.listed_features}
    kinds |= {part.name: part.description for part in schema.extra_parts}
    if schema.has_several_labels:
        kinds["label"] = "several"
    features = (f"{name} ({kinds[name]})" if name in kinds else name for name in schema.features)

    def row(name: str, count: int, ours: int, theirs: int) -> str:
        after, before = (tqdm.format_sizeof(size, "B") for size in (ours, theirs))
        return f"{name:<8}{count:>10}{after:>10}{before:>10}{ours / theirs:>8.2f}x"

    lines = [
        f"examples: {total} ({', '.join(f'{n} {s.length}' for n, s in manifest.splits.items())})",
        f"classes:  {len(names)}" + (f" ({listed})" if names else ""),
        f"features: {', '.join(features)}",
        f"images:   {size or 'various sizes'}, {schema.channels} channels of {schema.dtype}",
        "",
        f"{'format':<8}{'examples':>10}{'stored':>10}{'input':>10}{'ratio':>9}",
        *(
            row(name.removeprefix("pixels/"), examples.get(name, total), stored[name], given[name])
            for name in (*FORMATS, *schema.parts)
            if name in stored
        ),
        row("total", total, stored.total(), given.total()),
    ]
    return printable("\n".join(lines))
