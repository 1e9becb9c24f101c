"""Makes the plan that a conversion follows."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np

from liquid_tf.base.errors import InputError
from liquid_tf.base.paths import Location
from liquid_tf.base.units import Amount, show_bytes
from liquid_tf.images.formats import FORMATS, Encodings, Format
from liquid_tf.loading.geometry import Geometry
from liquid_tf.planning import measure
from liquid_tf.planning.conditions import Conditions
from liquid_tf.planning.default import default_uses, jpeg_growth
from liquid_tf.planning.model import Model
from liquid_tf.planning.result import ProfileLike, conditions_of, describe_plan
from liquid_tf.planning.sample import MOST_SAMPLED, Images, take_sample
from liquid_tf.planning.search import Rule, best_plan, rule_at
from liquid_tf.writing.mix import AUTO, IMAGE_GROWTH, MixLike, choose_by_shares, parse_mix
from liquid_tf.writing.staging import STAGING_FOLDER

_STORAGE_SECONDS, _DECODER_SECONDS = 2, 4
_USABLE_SHARE = 0.9  # Of the free space on the output's disk.


@dataclass(frozen=True)
class Plan:
    """How a conversion chooses formats. It is saved, so that a resumed run chooses the same."""

    shares: dict[str, float]  # As they were asked for.
    rule: Rule | None = None  # Under "auto", if it plans for a machine.
    jpeg_growth: float = IMAGE_GROWTH  # Under "auto" otherwise.
    description: str = ""

    def choose(self, position: int, image: Encodings) -> Format:
        if self.rule is not None:
            return self.rule.format_for(image)
        return choose_by_shares(self.shares, position, image, self.jpeg_growth)

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def from_json(cls, text: str) -> "Plan":
        return msgspec.json.decode(text, type=cls)


def _sample_size(images: Images, exacting: bool, chooses: bool) -> int:
    """About a hundredth of the images, or more where a choice or a budget depends on them."""
    pixels, most = (1e9, MOST_SAMPLED) if exacting else (40e6, 64) if chooses else (8e6, 8)
    few = int(np.clip(pixels * images.count / images.total_pixels, 2, most))
    return min(max(images.count // 100, few), MOST_SAMPLED)


def _this_machine(images: Images, output: Location) -> Conditions:
    remote, spare = not isinstance(output, Path), measure.spare_memory()
    found = measure.with_host(Conditions(), remote)
    # If every mix fits in memory, storage is no bottleneck, and typical costs rank the formats.
    if images.total_pixels <= spare:
        return found.with_figures(cache_bytes=spare) if remote else found
    found = measure.with_storage(found, output / STAGING_FOLDER, _STORAGE_SECONDS)
    whole = Geometry.of(None)
    return measure.with_decoders(found, images, whole, "cpu", remote, _DECODER_SECONDS)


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
    """`fileless` is as for `Model.under_shares`. `output` is held by a `Staging`."""
    plan = Plan(parse_mix(mix))
    given = conditions_of(profile).with_figures(disk_budget=disk_budget)
    if not isinstance(output, Path):
        given = replace(given, page_cache_bytes=None)
    free = shutil.disk_usage(output).free if isinstance(output, Path) else np.inf
    formats = FORMATS if AUTO in plan.shares else {*plan.shares, *(fileless or ())}
    is_auto = AUTO in plan.shares
    size = _sample_size(images, exacting=given != Conditions(), chooses=is_auto)
    try:
        model = Model(take_sample(images, size, formats=formats), given)
        uses = default_uses(model) if is_auto else model.under_shares(plan.shares, fileless)
        is_cramped = model.predict(uses).bytes > _USABLE_SHARE * free
        for_machine = is_auto and (profile is not None or disk_budget is not None or is_cramped)
        if for_machine and profile is None:
            given = _this_machine(images, output).with_figures(disk_budget=disk_budget)
    except InputError:
        return plan  # No file of the sample can be read. The conversion lists them all.
    if for_machine:
        model = Model(model.sample, given)
        frontier, place = best_plan(model, room=_USABLE_SHARE * free)
        plan, uses = replace(plan, rule=rule_at(frontier, place)), frontier.uses[place]
    elif is_auto:
        plan = replace(plan, jpeg_growth=jpeg_growth(model.sample))
    prediction = model.predict(uses)
    _check_room(prediction.bytes, given.disk_budget, free, output)
    description = describe_plan(prediction, given)
    return replace(plan, description=description)
