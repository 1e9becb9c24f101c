"""Makes the plan that a conversion follows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from liquid_tf.example import Example
from liquid_tf.locations import Location
from liquid_tf.planning.plan import Plan
from liquid_tf.storage.manifest import Schema
from liquid_tf.writing.mix import MixLike, parse_mix

ProfileLike = Any


def blind_plan(mix: MixLike) -> Plan:
    """The plan for examples that are yet to come."""
    return Plan(parse_mix(mix))


def make_plan(
    mix: MixLike,
    examples: Sequence[Example],
    sizes: np.ndarray,
    schema: Schema,
    output: Location,
    *,
    exif: bool = True,
    profile: ProfileLike = None,
    disk_budget: int | str | None = None,
) -> Plan:
    return blind_plan(mix)
