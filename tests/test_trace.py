"""Captures a profile, and reads it as the trace viewer does."""

import json
from collections import Counter

import tensorflow as tf
from xprof.convert import raw_to_tool_data

import liquid_tf


def capture(folder, dataset):
    with tf.profiler.experimental.Profile(str(folder)):
        for _ in dataset:
            pass
    files = [str(file) for file in folder.rglob("*.xplane.pb")]
    trace, _ = raw_to_tool_data.xspace_to_tool_data(files, "trace_viewer", {})
    return [event for event in json.loads(trace)["traceEvents"] if event.get("ph") == "X"]


def named(events, *names):
    return [event for event in events if event["name"] in names]


def test_each_stage_shows_once_for_each_image_and_only_while_capturing(mixed, tmp_path):
    dataset = liquid_tf.dataset(mixed, image_size=32, batch_size=8)
    stored = {name: round(23 * share) for name, share in liquid_tf.info(mixed).mix.items()}
    for run in ("first", "second"):
        assert len(list(dataset)) == 3
        events = capture(tmp_path / run, dataset)
        counts = Counter(event["name"] for event in events)
        for format in ("dense", "packed", "raw"):
            assert counts[f"liquid decode {format}"] == stored[format] > 0
        sources = named(events, "DecodeAndCropJpeg", "DecodePng")
        assert len(sources) == stored["source"] > 0
        assert all("liquid_decode_source" in event["args"]["long_name"] for event in sources)
        assert counts["liquid resize"] == 23
        assert counts["liquid read"] > 0
        assert counts["liquid copy to device"] == 0


def test_spans_keep_the_time_of_the_ops_that_hold_them(mixed, tmp_path):
    events = capture(tmp_path, liquid_tf.dataset(mixed, image_size=32, batch_size=8))
    ops = named(events, "LiquidAssemble", "LiquidPlace")
    spans = named(events, "liquid decode packed", "liquid resize")
    assert len(spans) > 23
    for span in spans:  # In microseconds. The two clocks are read in different ways.
        start, end = span["ts"] + 50, span["ts"] + span["dur"] - 50
        assert span["dur"] > 0
        assert any(op["ts"] <= start and end <= op["ts"] + op["dur"] for op in ops)


def test_the_copy_shows_once_a_batch_without_the_wait_for_that_batch(mixed, tmp_path):
    rate = liquid_tf.Options(max_read_rate=2 * liquid_tf.info(mixed).bytes)
    dataset = liquid_tf.dataset(mixed, image_size=32, batch_size=8, device="cpu:1", options=rate)
    events = capture(tmp_path, dataset)
    copies, pulls = named(events, "liquid copy to device"), named(events, "Iterator::Generator")
    assert len(copies) == 3
    assert sum(copy["dur"] for copy in copies) < sum(pull["dur"] for pull in pulls) / 2
