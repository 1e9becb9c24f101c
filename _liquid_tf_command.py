"""Starts `liquid-tf`, and quietens TensorFlow in case a command comes to import it."""

import os


def run() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    from liquid_tf.cli import main

    main.run()
