"""All that works without TensorFlow, in one process. Run it in an empty folder."""

import importlib.util
import sys
from pathlib import Path

import numpy as np
import PIL.Image

import liquid_tf
from liquid_tf import *  # noqa: F403
from liquid_tf.cli import main


def command(line):
    main._main(main._parse(["liquid-tf", *line.split()]))


assert importlib.util.find_spec("tensorflow") is None
random = np.random.RandomState(0)
files = [Path(f"photos/{'ab'[n // 6]}/{n:02}.{('jpg', 'png')[n % 2]}") for n in range(12)]
for number, file in enumerate(files):
    file.parent.mkdir(parents=True, exist_ok=True)
    pixels = random.randint(0, 3, (70, 60, 3)).cumsum(1) + np.array([100 * (number // 6), 0, 0])
    PIL.Image.fromarray(pixels.astype(np.uint8)).save(file)

liquid_tf.convert("photos", "data", mix="source:0.5,packed:0.5", verbose=False)
command("profile data --seconds=0.1 --save=profile.json")
command("remix data --output=planned --profile=profile.json")
command("remix data --output=mixed --mix=source:0.25,dense:0.25,packed:0.25,raw:0.25")
command("verify mixed")
assert liquid_tf.info("mixed").class_names == ["a", "b"]
examples = liquid_tf.Loader("mixed", batch_size=None, shuffle=False)
for (image, label), file in zip(examples, files, strict=True):
    np.testing.assert_array_equal(image, PIL.Image.open(file))
    assert "ab"[label] == file.parent.name

with liquid_tf.Writer("written") as writer:
    boxes = {"boxes": [[1, 2, 30, 40]], "labels": [0]}
    writer.write(files[0], mask=np.ones((70, 60), np.uint8), boxes=boxes)
command("inspect written --sheet=sheet.png")
assert Path("sheet.png").exists()

# A logistic regression on each image's mean colour.
train = liquid_tf.Loader("mixed", batch_size=4, image_size=32, crop="random_resized", seed=0)
weights = np.zeros(3)
for _ in range(30):
    right = 0
    for images, labels in train:
        colours = (images.mean((1, 2)) - images.mean((1, 2, 3))[:, None] - [33, -17, -17]) / 50
        chances = 1 / (1 + np.exp(-colours @ weights))
        weights += (labels - chances) @ colours
        right += ((chances > 0.5) == labels).sum()
assert right == len(files)

try:
    liquid_tf.dataset("mixed")
except ImportError as error:
    print(error)
print(f"It trained without TensorFlow, on NumPy {np.__version__} and Python {sys.version[:4]}.")
