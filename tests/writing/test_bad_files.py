"""Bad files: one run lists them all, or leaves them out."""

import numpy as np
import pytest
from converting import contents, convert, cut_off, note_encoded, pets, sound_manifest
from converting import five_to_a_shard as five_to_a_shard
from support import by_name, pillow_pixels

from liquid_tf.writing import encoding

BAD = ["cat/02.jpg", "cat/06.png", "cat/empty.jpg", "dog/19.jpg", "dog/two\nlines.png"]


@pytest.fixture
def folder(tmp_path):
    folder = pets(tmp_path / "in", 20)
    for name in ("cat/02.jpg", "cat/06.png", "dog/19.jpg"):
        cut_off(folder / name)
    (folder / "cat/empty.jpg").touch()
    (folder / "dog/two\nlines.png").write_text("<html>404</html>")
    return folder


def test_one_run_lists_all_bad_files_and_skipping_goes_on_from_it(folder, tmp_path, monkeypatch):
    with pytest.raises(ValueError, match=r"Bad files: 5\..*--on_error=skip") as error:
        convert(folder, tmp_path / "out")
    assert all(str(folder / name) in str(error.value) for name in BAD)
    assert not (tmp_path / "out/manifest.json").exists()
    encoded = note_encoded(monkeypatch)
    convert(folder, tmp_path / "out", on_error="skip")
    assert set(encoded) <= set(BAD)
    assert contents(tmp_path / "out") == contents(convert(folder, tmp_path / "b", on_error="skip"))


@pytest.mark.parametrize("mix", ["source", "packed"])
def test_skipping_keeps_the_rest_in_order_and_writes_the_list(folder, tmp_path, mix, capsys):
    out = convert(folder, tmp_path / "out", mix=mix, on_error="skip", verbose=True)
    assert f"Skipped 5 bad files, which {out}/skipped.txt lists" in capsys.readouterr().out
    lines = [line.split("\t") for line in (out / "skipped.txt").read_text().splitlines()]
    assert [name for name, _ in lines] == [name.replace("\n", r"\n") for name in BAD]
    assert all(name in cause for name, cause in lines)
    names = sorted({f"{p.parent.name}/{p.name}" for p in folder.glob("*/*")} - set(BAD))
    found = by_name(out)
    assert list(found) == names
    for name, pixels in found.items():
        np.testing.assert_array_equal(pixels, pillow_pixels(folder / name))
    assert sound_manifest(out).splits["train"].length == 17
    assert "skipped.txt" not in contents(convert(pets(tmp_path / "b"), out, overwrite=True))


def test_skipping_everything_is_an_error(tmp_path):
    for path in pets(tmp_path / "in", 7).glob("*/*"):
        cut_off(path)
    with pytest.raises(ValueError, match=r"(?s)00\.png.*05\.jpg.*No image is left"):
        convert(tmp_path / "in", tmp_path / "out", on_error="skip")
    assert not (tmp_path / "out").exists()


class Unreadable:
    def __init__(self, error):
        self.error = error

    def read_bytes(self):
        raise self.error


@pytest.mark.parametrize(
    ("error", "on_error", "message"),
    [(OSError("The server is down"), "skip", "is down"), (PermissionError(), "fail", "files: 1")],
)
def test_what_could_not_be_read_is_tried_again(tmp_path, monkeypatch, error, on_error, message):
    folder, out, content = pets(tmp_path / "in", 20), tmp_path / "out", encoding.read_content
    with monkeypatch.context() as patch, pytest.raises((OSError, ValueError), match=message):
        broken = Unreadable(error)
        patch.setattr(
            encoding, "read_content", lambda p: content(broken if "07.jpg" in str(p) else p)
        )
        convert(folder, out, on_error=on_error)
    assert not (out / "manifest.json").exists()
    assert contents(convert(folder, out)) == contents(convert(folder, tmp_path / "unbroken"))
