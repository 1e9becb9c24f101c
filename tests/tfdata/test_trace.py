"""Captures a profile, and reads it as the trace viewer does."""

from collections import Counter

from support import capture

import liquid_tf


def test_each_stage_shows_once_for_each_image_and_only_while_capturing(mixed, tmp_path):
    stored = {name: round(23 * share) for name, share in liquid_tf.info(mixed).mix.items()}
    for run in ("first", "second"):
        assert len(list(liquid_tf.dataset(mixed, image_size=32))) == 1
        dataset = liquid_tf.dataset(mixed, image_size=32)  # One batch, and then the next epoch's.
        counts = Counter(event["name"] for event in capture(tmp_path / run, dataset))
        for format, count in stored.items():
            assert counts[f"liquid decode {format}"] == 2 * count > 0
        assert counts["liquid resize"] == 2 * 23
        assert counts["liquid read"] > 0
        assert counts["liquid copy to device"] == 0


def test_spans_keep_the_time_of_the_op_that_waits_for_them(mixed, tmp_path):
    options = liquid_tf.Options(threads=1)
    events = capture(tmp_path, liquid_tf.dataset(mixed, image_size=32, options=options))
    load = min((e for e in events if "IteratorGetNextOp" in e["name"]), key=lambda e: e["ts"])
    resizes = sorted((e for e in events if e["name"] == "liquid resize"), key=lambda e: e["ts"])
    for span in resizes[:23]:  # In microseconds. The two clocks are read in different ways.
        assert span["dur"] > 0
        assert (
            load["ts"] <= span["ts"] + 50
            and span["ts"] + span["dur"] - 50 <= load["ts"] + load["dur"]
        )
