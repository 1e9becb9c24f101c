"""The code of docs/from-torchvision.md. It needs PyTorch, so test_docs.py leaves it out."""

import re

from support import ROOT, run, without_tensorflow

import liquid_tf


def test_the_pages_code_runs(photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    liquid_tf.convert(photos, "data", val_fraction=0.2, verbose=False)
    code = re.search(r"(?s)```py\n(.*?)```", (ROOT / "docs/from-torchvision.md").read_text())[1]
    output = run("-c", f"{code}print(*images.shape, labels.dtype)", **without_tensorflow(tmp_path))
    assert output == "8 3 224 224 torch.int64\n"
