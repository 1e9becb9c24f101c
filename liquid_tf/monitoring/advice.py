"""Says what binds when training waits on input, and what would help."""

import shlex
from typing import Any

from liquid_tf import machine
from liquid_tf.loading.crops import _BY_NAME
from liquid_tf.loading.geometry import Geometry
from liquid_tf.loading.options import Options
from liquid_tf.locations import locate
from liquid_tf.monitoring.figures import Figures
from liquid_tf.monitoring.steps import NOTICEABLE_WAIT
from liquid_tf.planning.units import show_bytes

_WORTH_SAYING = 0.2  # Of the time, spent waiting.
_USED_UP = 0.8  # Of a resource.


def has_cache(options: Options) -> bool:
    return bool(options.cache_bytes or options.cache_folder)


def _commands(arguments: dict[str, Any] | None) -> str:
    """Those that plan and store a better mix for this very job."""
    path, flags = "DATASET", []
    if arguments:
        path, options = str(locate(arguments["path"])), arguments["options"]
        geometry = Geometry.of(arguments["image_size"], arguments["crop"], False, False)
        figures = {
            "image_size": geometry.size and "{}x{}".format(*geometry.size),
            "crop": next((n for n, kind in _BY_NAME.items() if type(geometry.crop) is kind), None),
            "cores": options.threads,
            "storage_rate": options.max_read_rate and int(options.max_read_rate),
            "cache_bytes": int(options.cache_bytes),
        }
        flags = [f"--{name}={value}" for name, value in figures.items() if value]
        flags += ["--antialias"] * bool(arguments["antialias"])
    profile = ["liquid-tf", "profile", path, *flags, "--save=profile.json"]
    remix = ["liquid-tf", "remix", path, f"--output={path}-remixed", "--profile=profile.json"]
    return f"  {shlex.join(profile)}\n  {shlex.join(remix)}"


def _storage(figures: Figures, options: Options, shuffle: object) -> tuple[str, list[str]]:
    rate = figures.bytes_read / figures.seconds
    larger = "a larger " * has_cache(options)
    cache = f"{larger}Options(cache_bytes=)"
    if options.max_read_rate and rate >= _USED_UP * options.max_read_rate:
        return f"max_read_rate binds, at {show_bytes(rate)}/s", ["a higher max_read_rate", cache]
    blocks = ['shuffle="blocks"'] * (shuffle not in ("blocks", False))
    return f"Storage binds, at {show_bytes(rate)}/s", [*blocks, cache]


def _bottleneck(figures: Figures, arguments: dict[str, Any]) -> tuple[str, list[str]] | None:
    """What binds, and the settings that would help. None if the loader has all that it needs."""
    options = arguments.get("options", Options())
    busy, cores = figures.cpu_seconds / figures.seconds, machine.cores()
    map_fn = ["a cheaper map_fn"] * (arguments.get("map_fn") is not None)
    # Reads lag on busy cores too, so those come first.
    if busy >= _USED_UP * cores:
        return f"The CPU binds, with {busy:.1f} of {cores} cores busy", map_fn
    if figures.waited_on_storage >= figures.waited / 2:
        return _storage(figures, options, arguments.get("shuffle"))
    if (share := figures.device_seconds / figures.seconds) >= _USED_UP:
        return f"The GPU binds, and decodes for {share:.0%} of the time", []
    if options.threads and options.threads < cores and busy >= _USED_UP * options.threads:
        return f"threads={options.threads} binds, on {cores} cores", ["more threads", *map_fn]
    return None


def advise(figures: Figures, arguments: dict[str, Any] | None) -> str | None:
    """None unless training waited. `arguments` are those of `dataset`."""
    share = figures.waited / figures.seconds
    if share < _WORTH_SAYING or figures.waited < NOTICEABLE_WAIT * figures.waits:
        return None
    opening = f"liquid_tf: training waited for input {share:.0%} of {figures.seconds:.0f} s."
    found = _bottleneck(figures, arguments or {})
    if found is None:
        return (
            f"{opening} It uses up neither storage nor the cores.\nLook for a slow step of your "
            "own on the dataset, or another program on this machine.\n"
            "keras.callbacks.TensorBoard(profile_batch=(10, 20)) traces every step of the input."
        )
    cause, settings = found
    trial = f"Try {', or '.join(settings)}.\n" if settings else ""
    return (
        f"{opening} {cause}.\n{trial}"
        "To see what another mix would gain, and then to store it:\n"
        f"{_commands(arguments)}"
    )
