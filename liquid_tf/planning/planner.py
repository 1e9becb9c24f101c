"""Makes the plan that a conversion follows."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from liquid_tf.errors import InputError
from liquid_tf.example import Example
from liquid_tf.loading.geometry import Geometry
from liquid_tf.locations import Location
from liquid_tf.native import FORMATS
from liquid_tf.planning import measure, report
from liquid_tf.planning.conditions import Conditions
from liquid_tf.planning.images import Images, of_examples
from liquid_tf.planning.model import Model
from liquid_tf.planning.plan import Plan
from liquid_tf.planning.result import ProfileLike, conditions_of
from liquid_tf.planning.sample import MOST_SAMPLED, take_sample
from liquid_tf.planning.search import best_plan, rule_at
from liquid_tf.planning.units import Amount, show_bytes
from liquid_tf.storage.manifest import Schema
from liquid_tf.writing.mix import AUTO, MixLike, parse_mix
from liquid_tf.writing.shelf import STAGE

__all__ = ["ProfileLike", "blind_plan", "make_plan", "plan_for"]

_STORAGE_SECONDS, _DECODER_SECONDS = 2, 4


def blind_plan(mix: MixLike) -> Plan:
    """The plan for examples that are yet to come."""
    return Plan(parse_mix(mix))


def _sample_size(images: Images, exacting: bool) -> int:
    """About a hundredth of the images, or more where a profile or a budget asks for precision."""
    pixels, most = (1e9, MOST_SAMPLED) if exacting else (8e6, 8)
    few = int(np.clip(pixels / images.pixels.mean(), 2, most))
    return min(max(images.count // 100, few), MOST_SAMPLED)


def _this_machine(images: Images, output: Location) -> Conditions:
    found = measure.with_host(Conditions())
    # If every mix fits in memory, storage cannot bind, and the typical costs rank the formats.
    if images.total_pixels > (found.cache_bytes or 0):
        found = measure.with_storage(found, output / STAGE, _STORAGE_SECONDS)
        whole, remote = Geometry.of(None, None, False, False), not isinstance(output, Path)
        found = measure.with_decoders(found, images, whole, "cpu", remote, _DECODER_SECONDS)
    return found


def _check_room(size: int, budget: float | None, free: float, output: Location) -> None:
    takes = f"The dataset would take about {show_bytes(size)}"
    if size > (budget or np.inf):
        raise InputError(
            f"{takes}, which is more than the disk_budget of {show_bytes(budget or 0)}. "
            'With mix="auto", it takes the fastest mix that fits.'
        )
    if size > free:
        raise InputError(
            f"{takes}, but the disk of {output} has {show_bytes(free)} free. Make room, or choose "
            "another output or a smaller mix."
        )


def plan_for(
    mix: MixLike,
    images: Images,
    output: Location,
    profile: ProfileLike,
    disk_budget: Amount | None,
    fileless: dict[str, float] | None = None,
) -> Plan:
    """`fileless` is as for `Model.dealt`. `output` is held by a `Staging`."""
    plan = blind_plan(mix)
    given = conditions_of(profile).with_figures(disk_budget=disk_budget)
    free = shutil.disk_usage(output).free if isinstance(output, Path) else np.inf
    formats = FORMATS if AUTO in plan.shares else {*plan.shares, *(fileless or ())}
    try:
        sample = take_sample(images, _sample_size(images, given != Conditions()), formats=formats)
        if AUTO in plan.shares and profile is None:
            given = _this_machine(images, output).with_figures(disk_budget=disk_budget)
    except InputError:
        return plan  # No file of the sample can be read. The conversion lists them all.
    model = Model(sample, given)
    if AUTO in plan.shares:
        frontier, place = best_plan(model, room=0.9 * free)
        plan, prediction = (
            replace(plan, rule=rule_at(frontier, place)),
            model.predict(frontier.uses[place]),
        )
    else:
        prediction = model.predict(model.dealt(plan.shares, fileless))
    _check_room(prediction.bytes, given.disk_budget, free, output)
    description = report.describe_plan(prediction, given, remote=not isinstance(output, Path))
    return replace(plan, size=prediction.bytes, description=description)


def make_plan(
    mix: MixLike,
    examples: Sequence[Example],
    sizes: np.ndarray,
    schema: Schema,
    output: Location,
    *,
    exif: bool = True,
    profile: ProfileLike = None,
    disk_budget: Amount | None = None,
) -> Plan:
    """`sizes` has each example's height, width and file size."""
    if not examples:
        return blind_plan(mix)
    images = of_examples(examples, sizes, schema, exif)
    return plan_for(mix, images, output, profile, disk_budget)
