"""Fills in the conditions that the user has not given."""

import re
from collections.abc import Sequence
from dataclasses import replace

import tensorflow as tf

from liquid_tf import machine
from liquid_tf.loading.geometry import Geometry
from liquid_tf.locations import Location
from liquid_tf.planning import hardware, trials
from liquid_tf.planning.conditions import Conditions
from liquid_tf.planning.images import Images


def _fill(given: Conditions, **measured: float) -> Conditions:
    missing = {name: value for name, value in measured.items() if getattr(given, name) is None}
    return given.with_figures(**missing)


def with_host(given: Conditions) -> Conditions:
    return _fill(given, cores=machine.cores(), cache_bytes=hardware.cache_bytes())


def with_storage(
    given: Conditions, where: Location | Sequence[Location], seconds: float
) -> Conditions:
    """`where` is files to read, or a folder to write one in."""
    if given.storage_rate is not None:
        return given  # It is other storage, whose latency cannot be measured here.
    if isinstance(where, Sequence):
        return _fill(given, **hardware.time_storage(where, seconds))
    with hardware.trial_file(where) as file:
        return _fill(given, **hardware.time_storage([file], seconds))


def _workload(geometry: Geometry) -> str:
    if geometry.size is None:
        return "whole images"
    size = "x".join(map(str, geometry.size))
    crop = re.sub(r"(\.\d{3})\d+", r"\1", str(geometry.crop or "a resize"))
    return f"{crop} to {size}" + ", with antialias" * geometry.antialias


def with_decoders(
    given: Conditions,
    images: Images,
    geometry: Geometry,
    device: str,
    remote: bool,
    seconds: float,
) -> Conditions:
    cached = not remote and images.total_pixels <= (given.cache_bytes or 0)
    timings, helper = trials.time_decoders(images, geometry, device, cached, seconds)
    read_share, requests = trials.reading(images, geometry, remote)
    timings = replace(
        timings, workload=_workload(geometry), read_share=read_share, requests=requests
    )
    if helper is not None:
        gpus = len(tf.config.list_logical_devices("GPU"))
        given = _fill(given, gpus=gpus, pcie_rate=hardware.pcie_rate(helper))
    return replace(given, timings=timings)
