"""Draws throughput against the mix, under a ceiling for each resource."""

import itertools

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from liquid_tf.images.formats import FORMATS
from liquid_tf.planning.model import Model, Prediction
from liquid_tf.planning.search import Frontier
from liquid_tf.writing.mix import AUTO

_PALETTE = ("#e69f00", "#56b4e9", "#009e73", "#cc79a7", "#0072b2", "#d55e00")
_COLOURS = dict(zip(FORMATS, itertools.cycle(_PALETTE)))


def draw(model: Model, frontier: Frontier, predictions: dict[str, Prediction]) -> Figure:
    """The mixes are the plans of `frontier`, in the order of their size on disk."""
    given = model.conditions
    uses = frontier.uses[np.argsort(model.sizes(frontier.uses))]
    sizes, ceilings = model.sizes(uses), model.ceilings(uses)
    top = 1.7 * max(given.model_rate or 0, *(each.rate for each in predictions.values()))

    figure = Figure(figsize=(8, 5.5), layout="constrained")
    roof, strip = figure.subplots(2, sharex=True, height_ratios=(4, 1))
    roof.plot(sizes, model.rates(uses), color="black", linewidth=3, label="throughput")
    for name, ceiling in ceilings.items():
        if np.isfinite(ceiling).any():
            above = f" (above {ceiling.min():,.0f})" if ceiling.min() > top else ""
            roof.plot(sizes, ceiling, linestyle="--", label=f"{name} ceiling{above}")
    if given.model_rate:
        roof.axhline(given.model_rate, color="grey", linestyle=":", label="the model")
    if given.disk_budget and given.disk_budget < sizes.max():
        roof.axvline(given.disk_budget, color="grey", linestyle="-.", label="disk budget")
    for name, each in predictions.items():
        point, best = (each.bytes, each.rate), name == AUTO
        colour = "red" if best else _COLOURS[name]
        roof.plot(*point, "*" if best else "o", color=colour, markersize=15 if best else 7)
        offset = (0, 10 if best else -14)
        roof.annotate(name, point, offset, textcoords="offset points", ha="center")
    roof.set(ylim=(0, top), ylabel="examples a second")
    roof.set_title(given.timings.workload, fontsize=10, parse_math=False)
    roof.legend()

    shares = uses[:, -len(FORMATS) :].T
    strip.stackplot(sizes, shares / shares.sum(axis=0), labels=FORMATS, colors=_COLOURS.values())
    strip.set(ylim=(0, 1), ylabel="the mix", xlabel="size on disk")
    strip.xaxis.set_major_formatter(EngFormatter("B"))
    strip.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(
        handles=strip.collections, loc="outside lower center", ncols=len(FORMATS), frameon=False
    )
    return figure
