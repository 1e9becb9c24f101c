"""The Python in the README and the docs runs."""

import re

import pytest
from support import ROOT

import liquid_tf

BLOCKS = {
    f"{page.name}:{number}": code
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for number, code in enumerate(re.findall(r"(?s)```python\n(.*?)```", page.read_text("utf-8")))
}


@pytest.mark.parametrize("block", BLOCKS)
def test_a_code_block_runs(block, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").symlink_to(photos)
    if "convert(" not in BLOCKS[block]:
        liquid_tf.convert("photos", "data", val_fraction=0.2, verbose=False)
    names = {}
    exec(BLOCKS[block], names)
    for made in ("train", "val", "batches"):
        assert made not in names or len(list(names[made])) == len(names[made]) > 0
