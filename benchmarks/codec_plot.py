"""Size against decode speed, with a panel for each set of images."""

import math
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter

_COLUMNS = 3
_PEERS = {"PNG": "o", "QOI": "v", "WebP": "^", "JPEG XL": "D", "zstd": "s", "LZ4": "P"}
_OUR_COLOURS = ("crimson", "black")


def save_plot(sets: dict[str, dict[str, tuple[float, float]]], ours: list[str], file: Path) -> None:
    """A point is (size, speed). A name's part before any comma is its family."""
    columns, rows = min(len(sets), _COLUMNS), math.ceil(len(sets) / _COLUMNS)
    figure = Figure(figsize=(3.6 * columns + 1.2, 3.2 * rows), layout="constrained")
    legend = {}
    for place, (title, points) in enumerate(sets.items(), 1):
        axes = figure.add_subplot(rows, columns, place, title=title, yscale="log")
        for name, colour in zip(ours, _OUR_COLOURS, strict=True):
            (legend[name],) = axes.plot(*points[name], "*", color=colour, markersize=14, zorder=3)
        for (family, marker), shade in zip(_PEERS.items(), (0, 1, 2, 4, 5, 9), strict=True):
            if own := [point for name, point in points.items() if name.split(",")[0] == family]:
                (legend[family],) = axes.plot(*zip(*own, strict=True), marker, color=f"C{shade}")
        axes.set_xlim(0, 1.08 * max(size for size, _ in points.values()))
        axes.yaxis.set_major_formatter(FormatStrFormatter("%g"))
        axes.grid(alpha=0.3)
    figure.supxlabel("Bytes ÷ raw pixels (left is smaller)")
    figure.supylabel("GB of pixels a second, on one core")
    figure.legend(legend.values(), legend, loc="outside right center", frameon=False)
    figure.savefig(file, dpi=100)
