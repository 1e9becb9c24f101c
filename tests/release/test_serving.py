import numpy as np
import tensorflow as tf
from support import photo, run

import liquid_tf
from liquid_tf import CenterCrop
from liquid_tf import augment as A


def test_a_portable_model_is_served_by_a_process_that_never_imports_us(tmp_path, caplog):
    recipe = {
        "image_size": 32,
        "crop": CenterCrop(resize=40),
        "interpolation": "bicubic",
        "augment": [A.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))],
    }
    model = tf.Module()
    model.serve = tf.function(
        lambda image: liquid_tf.preprocess(image, **recipe, portable=True),
        input_signature=[tf.TensorSpec([None, None, 3], tf.uint8)],
    )
    tf.saved_model.save(model, str(tmp_path / "model"))
    assert "AutoGraph" not in caplog.text
    np.save(tmp_path / "photo.npy", photo(90, 131))
    server = """
import sys
import numpy as np
import tensorflow as tf
tf.config.set_visible_devices([], "GPU")  # Its ops would do nothing on the stand-in driver.
model = tf.saved_model.load(sys.argv[1] + "/model")
np.save(sys.argv[1] + "/served.npy", model.serve(np.load(sys.argv[1] + "/photo.npy")))
assert "liquid_tf" not in sys.modules
"""
    run("-c", server, tmp_path)
    with tf.device("/CPU:0"):
        expected = liquid_tf.preprocess(photo(90, 131), **recipe).numpy()
    np.testing.assert_allclose(np.load(tmp_path / "served.npy"), expected, atol=1e-6)
