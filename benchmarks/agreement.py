"""How often a pretrained ResNet-18 gives the same answer on our pixels as on torchvision's.

    pip install timm
    python benchmarks/agreement.py IMAGE_FOLDER

timm downloads the model from Hugging Face.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import timm
import torch
from figures import verdict
from PIL import Image, ImageOps
from torchvision import transforms

import liquid_tf
from liquid_tf import augment

_MODEL = "resnet18.a1_in1k"
_SIZE, _RESIZE = 224, 256
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_LEAST_AGREEMENT = 0.99

_RESIZED, _WINDOW = liquid_tf.CenterCrop(resize=_RESIZE), liquid_tf.CenterCrop(fraction=0.875)
# By name: our arguments, and whether they claim to be torchvision's recipe.
_RECIPES: dict[str, tuple[dict[str, Any], bool]] = {
    "CenterCrop(resize=256)": ({"crop": _RESIZED}, True),
    "the same, both bicubic": ({"crop": _RESIZED, "interpolation": "bicubic"}, True),
    "CenterCrop(fraction=0.875)": ({"crop": _WINDOW}, False),
    "the same, antialias=False": ({"crop": _WINDOW, "antialias": False}, False),
}


def _with_torchvision(path: Path, interpolation: str) -> torch.Tensor:
    steps = [
        transforms.Resize(_RESIZE, transforms.InterpolationMode(interpolation)),
        transforms.CenterCrop(_SIZE),
        transforms.ToTensor(),
        transforms.Normalize(_MEAN, _STD),
    ]
    with Image.open(path) as image:
        return transforms.Compose(steps)(ImageOps.exif_transpose(image).convert("RGB"))


def _compare(model: Any, images: Path, data: str, recipe: dict[str, Any]) -> tuple[int, int, int]:
    """Returns the equal answers, all answers, and the largest difference of a sample in levels."""
    loader = liquid_tf.Loader(
        data,
        framework="torch",
        features=("image", "name"),
        image_size=_SIZE,
        augment=[augment.Normalize(_MEAN, _STD)],
        device="cpu",
        **recipe,
    )
    interpolation, equal, count, levels = recipe.get("interpolation", "bilinear"), 0, 0, 0
    for ours, names in loader:
        theirs = torch.stack([_with_torchvision(images / n.decode(), interpolation) for n in names])
        equal += int((model(ours).argmax(1) == model(theirs).argmax(1)).sum())
        count += len(names)
        differences = (ours - theirs).abs() * torch.tensor(_STD).view(3, 1, 1) * 255
        levels = max(levels, round(float(differences.max())))
    return equal, count, levels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("images", type=Path, help="a folder of photos, in a folder for each class")
    images = parser.parse_args().images
    model, all_met = timm.create_model(_MODEL, pretrained=True).eval(), True
    with tempfile.TemporaryDirectory() as data, torch.inference_mode():
        liquid_tf.convert(images, data, mix="dct", channels=3, verbose=False)
        for name, (recipe, has_target) in _RECIPES.items():
            equal, count, levels = _compare(model, images, data, recipe)
            text = (
                f"{name}: the same answer for {equal} of {count} images ({equal / count:.1%}), "
                f"and samples within {levels}"
            )
            met = equal >= _LEAST_AGREEMENT * count
            print(verdict(met, f"{text}, target 99%") if has_target else f"{'':<10}{text}")
            all_met &= met or not has_target
    sys.exit(0 if all_met else 1)


if __name__ == "__main__":
    main()
