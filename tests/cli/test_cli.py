import re
import shutil

from support import run

COMMAND = ("-c", "import _liquid_tf_command as command; command.run()")


def test_convert_ends_with_a_summary_that_inspect_repeats(photos, tmp_path, call):
    output = run(
        "-m",
        "liquid_tf",
        "convert",
        f"--input={photos}",
        f"--output={tmp_path}",
        "--mix=source:0.6,packed:0.4",
    )
    assert "examples: 23" in output and "classes:  3 ('cat', 'dog', 'emu')" in output
    assert re.search(r"source +14 +(\S+B) +\1 +1\.00x", output) and re.search(r"packed +9 ", output)
    summary = re.findall(r"(?s)examples: .*\ntotal [^\n]*", output)[0]
    assert call("inspect", tmp_path)[0].startswith(summary)


def test_verify_passes_a_sound_dataset_and_lists_damage(mixed, tmp_path, call):
    assert call("verify", mixed) == ("All 23 records are intact.\n", None)
    shard = shutil.copytree(mixed, tmp_path / "copy") / "train-00000.tfrecord"
    shard.write_bytes(b"!" + shard.read_bytes()[1:-1] + b"!")
    output, error = call("verify", shard.parent)
    assert re.findall(r"record (\d+) ", output) == ["0", "22"] and "Errors found: 2" in error


def test_a_mistake_is_one_line_and_a_failing_exit(tmp_path):
    errors = run(
        *COMMAND, "convert", f"--input={tmp_path}/none", f"--output={tmp_path}/out", status=1
    )
    assert errors == f"liquid-tf: {tmp_path}/none does not exist.\n"


def test_other_mistakes_name_their_cause(photos, mixed, call):
    assert "has no manifest.json" in call("inspect", photos)[1]
    assert "is not empty" in call("convert", "--input", photos, "--output", mixed)[1]
    assert (
        "Not a directory"
        in call("convert", "--input", photos, "--output", mixed / "train.index/x")[1]
    )


def test_the_size_comes_before_the_summary_and_flags_reach_convert(photos, tmp_path, call):
    (shutil.copytree(photos, tmp_path / "in") / "cat/empty.jpg").touch()
    command = ("convert", f"--input={tmp_path}/in", f"--output={tmp_path}/out")
    assert "empty.jpg is empty.\nBad files: 1" in call(*command)[1]
    output, _ = call(*command, "--on_error=skip", "--noexif", "--channels=1")
    assert re.search(r"(?s)takes about \S+B.*Wrote.*1 channels.*Skipped 1 ", output)
    output, _ = call(*command, "--on_error=skip", "--noexif", "--channels=1", "--append")
    assert "Added 0 examples" in output and "Passed over 23 images" in output
    assert "no runner" in call(*command, "--", "--direct_num_workers=2")[1]
