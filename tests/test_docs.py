"""The README and the docs: their Python and `liquid-tf` commands run, and their links lead on."""

import ast
import inspect
import re
import shlex
import shutil
import textwrap
from pathlib import Path

import pytest
import tensorflow as tf
from support import ROOT

import liquid_tf
from liquid_tf.cli import main

PAGES = {page: page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


def blocks(language):
    return {
        f"{page.name}:{number}": code
        for page, text in sorted(PAGES.items())
        for number, code in enumerate(re.findall(f"(?s)```{language}\n(.*?)```", text))
    }


PYTHON = blocks("python")
SHELL = {
    name: [shlex.split(line, comments=True)[1:] for line in lines]
    for name, code in blocks("sh").items()
    if (lines := re.findall("(?m)^liquid-tf .*", code.replace("\\\n", " ")))
}


@pytest.fixture(autouse=True)
def beside_photos(photos, annotated, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").symlink_to(photos)
    (tmp_path / "photos_clean").mkdir()
    for path in photos.iterdir():
        (tmp_path / "photos_clean" / path.name).symlink_to(path)
    (tmp_path / "scenes").symlink_to(annotated)  # A dataset with masks and boxes.


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", PAGES[page]):
        target = (page.parent / path).resolve() if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall("(?m)^#+ (.*)", PAGES[target].lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


@pytest.mark.parametrize("block", SHELL)
def test_a_blocks_commands_run(block, call):
    if not any("photos" in word for word in SHELL[block][0]):
        liquid_tf.convert("photos", "data", val_fraction=0.2, verbose=False)
    for words in SHELL[block]:
        parsed = main._parse(["liquid-tf", *words])
        if getattr(parsed, "runner", None):
            continue  # Slow, and tested elsewhere. Its flags have been parsed.
        if getattr(parsed, "profile", None) and not Path(parsed.profile).exists():
            liquid_tf.profile("photos", seconds=0.1).save(parsed.profile)
        if hasattr(parsed, "output"):  # A block may show two ways to make one folder.
            shutil.rmtree(parsed.output, ignore_errors=True)
        output, error = call(*words, *["--seconds=0.1"] * (words[0] == "profile"))
        assert output and error is None


@pytest.mark.parametrize("block", PYTHON)
def test_a_code_block_runs(block):
    if "convert(" not in PYTHON[block]:
        liquid_tf.convert("photos", "data", val_fraction=0.2, verbose=False)
    names, before = {}, set(Path().rglob("*"))
    exec(PYTHON[block], names)
    datasets = [each for each in names.values() if isinstance(each, tf.data.Dataset)]
    for dataset in datasets:
        assert dataset.cardinality() in (len(list(dataset)), tf.data.UNKNOWN_CARDINALITY)
    tensors = [each for each in names.values() if tf.is_tensor(each)]
    assert datasets or tensors or set(Path().rglob("*")) > before


def test_each_public_name_has_an_example_that_parses():
    for name in liquid_tf.__all__:
        text = inspect.getdoc(getattr(liquid_tf, name))
        blocks = re.findall(r"(?m)(?:^    .*\n?)+", text)
        examples = [block for block in blocks if f"liquid_tf.{name}" in block]
        assert examples, name
        ast.parse(textwrap.dedent(examples[0]))
