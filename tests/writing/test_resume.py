"""Conversions that are killed, run out of space, or meet another."""

import os
import shutil
from itertools import count

import mishaps
import pytest
from converting import contents, convert, note_encoded, pets, sound_manifest
from converting import five_to_a_shard as five_to_a_shard
from support import MIX, photo, save

import liquid_tf
from liquid_tf.planning.planner import Plan
from liquid_tf.writing.engine import Engine


@pytest.mark.parametrize("mode", ["overwrite", "append"])
def test_a_kill_at_any_step_loses_nothing_and_shows_no_half(tmp_path, mode):
    old, out = convert(pets(tmp_path / "old_in", 4), tmp_path / "old"), tmp_path / "out"
    folder, arguments = pets(tmp_path / "in"), {mode: True, "mix": MIX}
    unbroken = convert(folder, shutil.copytree(old, tmp_path / "unbroken"), **arguments)
    before, after, seen = sound_manifest(old), sound_manifest(unbroken), []
    for step in count():
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(old, out)
        outcome = mishaps.start((mishaps.killed_before_change, step), folder, out, **arguments)()
        seen.append(sound_manifest(out) if (out / "manifest.json").exists() else None)
        if outcome != "killed":
            break
        if seen[-1] != after:
            assert contents(convert(folder, out, **arguments)) == contents(unbroken)
    assert outcome is None and contents(out) == contents(unbroken) and step >= 10
    assert all(each in (before, after) or (each, mode) == (None, "overwrite") for each in seen)
    assert seen[:7] == [before] * 7


def test_every_file_and_its_name_are_synced_before_the_manifest_appears(tmp_path, monkeypatch):
    out, synced = tmp_path / "out", []

    def note(descriptor):
        synced.append((os.fstat(descriptor).st_ino, frozenset(out.glob("[!.]*"))))

    monkeypatch.setattr(os, "fsync", note)
    files = frozenset(convert(pets(tmp_path / "in", 20), out).iterdir())
    early = {inode for inode, visible in synced if not visible}
    assert len(files) == 6 and {file.stat().st_ino for file in files} <= early
    folder = out.stat().st_ino
    assert synced[-2:] == [(folder, files - {out / "manifest.json"}), (folder, files)]


def test_a_killed_run_goes_on_from_its_shards_and_its_plan(tmp_path, monkeypatch):
    folder, out = pets(tmp_path / "in", 40), tmp_path / "out"
    assert mishaps.start((mishaps.killed_before_change, 9), folder, out, mix=MIX)() == "killed"
    with pytest.raises(ValueError, match="not a finished dataset"):
        liquid_tf.dataset(out)
    finished = len(list(out.rglob("*.result")))
    encoded = note_encoded(monkeypatch)
    with monkeypatch.context() as patch:
        patch.setattr("liquid_tf.jobs.convert.plan_for", lambda *_: Plan({"raw": 1}))
        convert(folder, out)
    assert finished > 0 and len(encoded) == 40 - 5 * finished
    assert contents(out) == contents(convert(folder, tmp_path / "unbroken"))


def test_a_full_disk_is_named_and_the_same_command_goes_on(tmp_path, monkeypatch):
    folder, out = pets(tmp_path / "in", 40), tmp_path / "out"
    error = mishaps.start((mishaps.out_of_space_after_first_shard,), folder, out, mix=MIX)()
    assert "File too large" in error and "the same command resumes" in error
    assert not (out / "manifest.json").exists() and not list(out.rglob("*.draft"))
    encoded = note_encoded(monkeypatch)
    convert(folder, out)
    assert 0 < len(encoded) < 40
    assert contents(out) == contents(convert(folder, tmp_path / "unbroken"))


def test_a_second_conversion_is_refused_and_the_first_unharmed(tmp_path):
    folder, out = pets(tmp_path / "in", 20), tmp_path / "out"
    reached, go_on = mishaps.CONTEXT.Event(), mishaps.CONTEXT.Event()
    first = mishaps.start((mishaps.held_after_first_shard, reached, go_on), folder, out, mix=MIX)
    assert reached.wait(60)
    for arguments in ({"mix": MIX}, {"mix": "raw", "overwrite": True}, {"append": True}):
        assert "Another conversion" in mishaps.start(None, folder, out, **arguments)()
    go_on.set()
    assert first() is None
    assert contents(out) == contents(convert(folder, tmp_path / "alone"))


@pytest.fixture(params=["disk", "memory", "ram"])
def out(request, tmp_path):
    scheme = request.param
    return (
        tmp_path / "out"
        if scheme == "disk"
        else f"{scheme}://{tmp_path.parent.name}/{tmp_path.name}"
    )


@pytest.fixture
def before_shard(monkeypatch):
    """Takes an action once, before the third shard is written."""

    def arrange(action):
        write, pending = Engine.write_shard, [action]

        def hooked(engine, task, name, *arguments):
            if name.startswith("train-00002") and pending:
                engine.results()
                pending.pop()()
            return write(engine, task, name, *arguments)

        monkeypatch.setattr(Engine, "write_shard", hooked)

    return arrange


def interrupt():
    raise KeyboardInterrupt


def shards_of(folder):
    files, own = contents(folder), sound_manifest(folder).splits["train"].shards
    assert len(files) == len(own) + 2
    return [files[shard.name] for shard in own]


def test_an_interrupted_overwrite_keeps_the_old_dataset_and_goes_on(
    tmp_path, out, before_shard, monkeypatch
):
    old = sound_manifest(convert(pets(tmp_path / "old", 7, seed=50), out))
    folder = pets(tmp_path / "in", 20)
    before_shard(interrupt)
    with pytest.raises(KeyboardInterrupt):
        convert(folder, out, overwrite=True)
    assert sound_manifest(out) == old
    encoded = note_encoded(monkeypatch)
    convert(folder, out, overwrite=True)
    assert len(encoded) == 10
    assert shards_of(out) == shards_of(convert(folder, tmp_path / "unbroken"))


def test_other_arguments_do_not_discard_finished_shards_unasked(tmp_path, out, before_shard):
    folder = pets(tmp_path / "in", 20)
    before_shard(interrupt)
    with pytest.raises(KeyboardInterrupt):
        convert(folder, out)
    unfinished = contents(out)
    with pytest.raises(ValueError, match=r"unfinished conversion .*\(channels was None\)"):
        convert(folder, out, channels=1)
    with pytest.raises(ValueError, match="another command began it"):
        liquid_tf.Writer(out)
    assert contents(out) == unfinished
    convert(folder, out, mix="raw", overwrite=True)
    assert shards_of(out) == shards_of(convert(folder, tmp_path / "unbroken", mix="raw"))


@pytest.mark.parametrize(
    "change",
    [
        lambda folder: [save(p, photo(20, 24, seed=99)) for p in folder.glob("*/*.bmp")],
        lambda folder: (folder / "cat/02.jpg").unlink(),
        lambda folder: (folder / "cat").rename(folder / "emu"),
        lambda folder: (folder / "ant").mkdir(),
    ],
)
def test_changed_input_is_noticed(tmp_path, before_shard, change, capsys):
    folder, out = pets(tmp_path / "in", 15), tmp_path / "out"
    for number in range(5):  # Their sizes do not change with their pixels.
        save(folder / f"dog/{number}.bmp", photo(20, 24))
    before_shard(interrupt)
    with pytest.raises(KeyboardInterrupt):
        convert(folder, out)
    change(folder)
    convert(folder, out, verbose=True)
    assert "The input has changed" in capsys.readouterr().out
    assert contents(out) == contents(convert(folder, tmp_path / "unbroken"))


@pytest.mark.parametrize("text", ["", "[1]", '{"tag": "../../in", "arguments": null}'])
def test_a_damaged_record_of_an_unfinished_run_is_passed_over(tmp_path, text):
    stage = tmp_path / "out/.liquid_tf-partial"
    stage.mkdir(parents=True)
    (stage / "job.json").write_text(text)
    assert len(shards_of(convert(pets(tmp_path / "in"), tmp_path / "out"))) == 2


@pytest.mark.parametrize("scheme", ["memory", "ram"])
def test_without_locks_the_later_conversion_wins_whole(tmp_path, scheme, before_shard):
    out, second = f"{scheme}://{tmp_path.parent.name}/{tmp_path.name}", pets(tmp_path / "b", 8, 50)
    before_shard(lambda: convert(second, out, overwrite=True))
    with pytest.raises(ValueError, match="has taken over"):
        convert(pets(tmp_path / "a", 20), out)
    assert shards_of(out) == shards_of(convert(second, tmp_path / "alone"))


def test_a_remote_writer_publishes_all_or_nothing(out):
    def write(writer):
        for number in range(30):
            writer.write(photo(20, 24, seed=number), label=number)

    with liquid_tf.Writer(out) as writer:
        write(writer)
    whole = contents(out)
    with pytest.raises(KeyError), liquid_tf.Writer(out, mix="raw", overwrite=True) as writer:
        write(writer)
        raise KeyError
    assert contents(out) == whole and len(shards_of(out)) == 6
