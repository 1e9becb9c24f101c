"""Which loaders enter each part of peers.py, and the targets that pairs of them are held to."""

from dataclasses import dataclass
from typing import NamedTuple

from worker import Rival

from liquid_tf.base.threads import cores

PACKED, DCT, RAW = "liquid_tf, packed", "liquid_tf, dct", "liquid_tf, raw"
TF_DATA, FFCV_RAW = "tf.data, source", "FFCV, raw"
WEIGHTED, MANY_SHARDS = f"{PACKED}, class_weight", f"{PACKED}, 1,000 shards"
TWINS = f"{PACKED}, 1 core, twice"  # The control for the gain from a second core.
PARTS = {
    "frames": "frames",
    "bare": "frames without masks",
    "crops": "crops",
    "flips": "crops with flips",
    "imagenet": "imagenet",
    "shards": "imagenet in 1,000 shards",
}
# Masks and flips change little for a loader that decodes PNGs, so it enters only these parts.
_MAIN = ("frames", "flips", "imagenet")
_ALL = (*_MAIN, "bare", "crops")
_IMAGENET = ("imagenet",)


@dataclass(frozen=True)
class Entrant:
    rival: Rival
    parts: tuple[str, ...]
    antialiases: bool = False  # Then it meets ours with `antialias=True`.
    is_raw: bool = False  # It stores decoded pixels.
    note: str = ""


def antialiased(name: str) -> str:
    return f"{name}, antialias"


def _on_cores(name: str, count: int) -> str:
    return name if count == cores() else f"{name}, {count} core{'s' if count > 1 else ''}"


def _ours(mix: str, parts: tuple[str, ...], cores: int | None = None, **options: object) -> Entrant:
    return Entrant(Rival("loader", (mix,), cores, options), parts)


def _scaling(name: str, mix: str, parts: tuple[str, ...]) -> dict[str, Entrant]:
    return {_on_cores(name, n): _ours(mix, parts, n) for n in (2, 1) if n != cores()}


ONE_CORE = _on_cores(PACKED, 1)
# Those that a target compares are neighbours, since the machine's speed drifts.
ENTRANTS = {
    "FFCV, JPEG": Entrant(
        Rival("with_ffcv", ("jpg",)), ("frames", "imagenet"), antialiases=True, note="lossy"
    ),
    antialiased(DCT): _ours("dct", _IMAGENET, antialias=True),
    **_scaling(DCT, "dct", _IMAGENET),
    DCT: _ours("dct", _IMAGENET),
    "DALI, source": Entrant(Rival("with_dali", (False,)), _MAIN),
    TF_DATA: Entrant(Rival("baseline", (False,)), _MAIN),
    WEIGHTED: _ours("packed", ("crops",), weighted=True),
    TWINS: _ours("packed", _ALL, 1),
    **_scaling(PACKED, "packed", _ALL),
    PACKED: _ours("packed", tuple(PARTS)),
    MANY_SHARDS: _ours("packed", ("shards",), shard_count=1000),
    FFCV_RAW: Entrant(Rival("with_ffcv", ("raw",)), _ALL, antialiases=True, is_raw=True),
    RAW: _ours("raw", ("frames", "bare", "crops")),
    antialiased(PACKED): _ours("packed", _IMAGENET, antialias=True),
    "tf.data, raw": Entrant(Rival("baseline", (True,)), _ALL, is_raw=True),
    "DALI, raw": Entrant(Rival("with_dali", (True,)), _ALL, is_raw=True),
    "Grain, raw": Entrant(Rival("with_grain", (True,)), _ALL, is_raw=True),
    "TurboLoader, raw": Entrant(
        Rival("with_turboloader", (True, True)),
        _IMAGENET,
        is_raw=True,
        note="shrunk to 256; floats",
    ),
    "TurboLoader, source": Entrant(Rival("with_turboloader", (False,)), _IMAGENET, note="floats"),
    "Grain, source": Entrant(Rival("with_grain", (False,)), _MAIN),
    "SPDL, source": Entrant(Rival("with_spdl"), _MAIN, antialiases=True),
    "torchvision, source": Entrant(Rival("with_torchvision"), _MAIN, antialiases=True),
    "liquid_tf, dense": _ours("dense", ("frames", "imagenet")),
    "liquid_tf, source": _ours("source", ("frames", "imagenet")),
    "Keras, source": Entrant(Rival("with_keras"), _MAIN, note="on imagenet, whole images"),
}


class Target(NamedTuple):
    part: str
    own: str
    other: str
    bound: float  # For the first one's rate over the second's.
    is_cost: bool = False  # Then the bound is an upper one.


TARGETS = [
    Target("frames", PACKED, TF_DATA, 28),
    Target("bare", PACKED, FFCV_RAW, 0.85),
    Target("bare", RAW, FFCV_RAW, 1),
    Target("crops", PACKED, FFCV_RAW, 1),
    Target("crops", PACKED, WEIGHTED, 1.5, is_cost=True),
    Target("flips", PACKED, TF_DATA, 120),
    Target("imagenet", PACKED, TF_DATA, 11),
    Target("imagenet", DCT, TF_DATA, 7),
    Target("imagenet", DCT, "DALI, source", 8),
    Target("imagenet", antialiased(DCT), "FFCV, JPEG", 8),
    Target("imagenet", _on_cores(DCT, 2), _on_cores(DCT, 1), 1.85),
    *(Target(part, _on_cores(PACKED, 2), ONE_CORE, 1.85) for part in _ALL),
    Target("shards", MANY_SHARDS, PACKED, 0.9),
]
