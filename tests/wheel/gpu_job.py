"""The GPU path of an installed liquid_tf. Run it after main_job.py, on the stand-in driver."""

import numpy as np
import tensorflow as tf

import liquid_tf

arguments = {"batch_size": 5, "image_size": 32, "crop": "random_resized", "seed": 0}
on_gpu, on_cpu = (liquid_tf.dataset("mixed", device=at, **arguments) for at in ("auto", "cpu"))
for (ours, _), (expected, _) in zip(on_gpu.repeat(2), on_cpu.repeat(2), strict=True):
    assert ours.device.endswith("GPU:0"), ours.device
    np.testing.assert_array_equal(ours, expected)

print(f"The GPU path ran on TensorFlow {tf.__version__}.")
