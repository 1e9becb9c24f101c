"""torchvision's transforms, even beside a CPU build of PyTorch.

PyPI's torchvision is built for CUDA. Beside a CPU build its native ops do not load, and importing
it then fails on two of them. The transforms use neither. Lightning would fail on it too, so
`.ci/run release` installs it in a folder of its own.
"""

import sys

import pytest
import torch
from support import ROOT

sys.path.append(str(ROOT / "build/torchvision"))
try:
    pytest.importorskip("torchvision")
except RuntimeError:
    for name in ("nms", "qnms"):
        torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")

from torchvision import tv_tensors
from torchvision.transforms import v2

__all__ = ["tv_tensors", "v2"]
