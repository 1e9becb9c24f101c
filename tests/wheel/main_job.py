"""The main job, as an installed liquid_tf does it. Run it in an empty folder."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
import tifffile
from PIL import Image

import liquid_tf

assert Path(liquid_tf.__file__).is_relative_to(sys.prefix), liquid_tf.__file__

random = np.random.RandomState(0)
files = [Path(f"photos/{'ab'[n // 6]}/{n:02}.{('jpg', 'png')[n % 2]}") for n in range(12)]
for file in files:
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(random.randint(0, 9, (70, 90, 3)).cumsum(1).astype(np.uint8)).save(file)

mix = "--mix=source:0.25,dense:0.25,packed:0.25,raw:0.25"
command = Path(sys.executable).with_name("liquid-tf")
subprocess.run([command, "convert", "--input=photos", "--output=mixed", mix], check=True)
loaded = liquid_tf.dataset("mixed", batch_size=None, shuffle=False)
for (image, label), file in zip(loaded, files, strict=True):
    np.testing.assert_array_equal(image, Image.open(file))
    assert "ab"[label] == file.parent.name

# This takes imagecodecs and tifffile, which must suit each other and this NumPy.
deep = random.randint(0, 2**16, (20, 30, 3)).astype(np.uint16)
tifffile.imwrite("deep.tif", deep, compression="lzw")
with liquid_tf.Writer("deep") as writer:
    writer.write("deep.tif")
np.testing.assert_array_equal(next(iter(liquid_tf.dataset("deep"))), [deep])

readme = (Path(__file__).parents[2] / "README.md").read_text("utf-8")
names = {}
exec(re.search(r"(?s)```python\n(.*?)```", readme)[1], names)
assert np.isfinite(names["model"].history.history["loss"]).all()

# Through TensorFlow's own file systems, whose C API the binding looks up.
for file in Path("mixed").iterdir():
    tf.io.gfile.copy(file, f"ram://mixed/{file.name}")
remote = liquid_tf.dataset("ram://mixed", batch_size=None, shuffle=False)
for (image, _), file in zip(remote, files, strict=True):
    np.testing.assert_array_equal(image, Image.open(file))

print(f"The main job ran on TensorFlow {tf.__version__} and NumPy {np.__version__}.")
