"""What the command line writes to a terminal or a pipe."""

import re

import numpy as np
import pytest
from support import start

import liquid_tf
from liquid_tf.cli import main

NASTY, SHOWN = "a\x1b[2J\x9b\rb", r"a\x1b[2J\x9b"


def test_version_is_the_installed_one(capsys):
    with pytest.raises(SystemExit, match="0"):
        main._parse(["liquid-tf", "--version"])
    assert re.fullmatch(r"liquid-tf \d+\.\d+\S*\n", capsys.readouterr().out)


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_reader_that_leaves_early_causes_no_message(numbered, unbuffered):
    with start("-m", "liquid_tf", "inspect", numbered, PYTHONUNBUFFERED=unbuffered) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 141)


def test_control_characters_in_names_are_escaped(tmp_path, call):
    data = tmp_path / NASTY
    with liquid_tf.Writer(data, mix="raw", class_names=[NASTY]) as writer:
        writer.write(np.full((9, 9), 70, np.uint8), label=0, name=NASTY)
    texts = [call("inspect", data, "--sheet", data / "sheet.png")[0]]
    shard = data / "train-00000.tfrecord"
    shard.write_bytes(shard.read_bytes().replace(bytes([70] * 9), bytes(9), 1))
    texts += [*call("verify", data), call("inspect", data, "--sheet", data / "sheet.png")[1]]
    texts.append(call("inspect", data / "none")[1])
    for text in texts:
        assert SHOWN in text and text.replace("\n", "").isprintable()


def test_the_quick_help_equals_that_of_the_whole_parser():
    assert main.make_parser("--help").format_help() == main.make_parser().format_help()
