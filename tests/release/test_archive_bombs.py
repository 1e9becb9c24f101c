"""The bombs of tests/sources/test_archive_limits.py, against the limits at their real values."""

import bz2
import runpy
from pathlib import Path

import pytest

QUICK = runpy.run_path(str(Path(__file__).parents[1] / "sources/test_archive_limits.py"))


@pytest.mark.parametrize("name", QUICK["BOMBS"])
def test_a_bomb_is_refused_within_10_seconds_and_500_mb(tmp_path, name):
    QUICK["check_bomb"](tmp_path, name, bz2.compress)


def test_links_that_fan_out_are_refused_within_10_seconds_and_500_mb(tmp_path):
    QUICK["refuses"](QUICK["fan_out"](tmp_path), "again and again")
