"""Keras's `fit` on a Loader. As a program, DATA FOLDER checks the back end's own arrays too."""

import json
import sys
from contextlib import suppress
from pathlib import Path

import keras
import numpy as np
from resumable_fit import BATCH, Preempted, Recorder

import liquid_tf
from liquid_tf.loading import proof

ORDER = {"batch_size": BATCH, "remainder": "drop", "seed": 7}


def trained_through_restarts(data, folder, framework, endless):
    """It fails within an epoch, and then at an epoch's last batch."""
    trained = []
    for fail_at in (7, 3, None):
        model = Recorder()
        model.compile("sgd")
        loader = liquid_tf.Loader(data, framework=framework, epochs=None if endless else 1, **ORDER)
        backup = keras.callbacks.BackupAndRestore(str(folder / "backup"), save_freq=1)
        callbacks = [liquid_tf.Callback(loader), backup, model.log(trained, fail_at)]
        steps = 5 if endless else None
        with suppress(Preempted):
            model.fit(loader, epochs=3, steps_per_epoch=steps, callbacks=callbacks, verbose=0)
    return trained


def trained_without_the_callback(data, framework):
    model, trained = Recorder(), []
    model.compile("sgd", "mae")  # Keras looks at a batch to build the loss.
    train, val = (liquid_tf.Loader(data, framework=framework, **ORDER) for _ in range(2))
    model.fit(train, epochs=3, validation_data=val, callbacks=[model.log(trained)], verbose=0)
    images = liquid_tf.Loader(data, framework=framework, features="image")
    assert model.predict(images, verbose=0).shape == (53, 1)
    return trained


def runs(data, folder, framework):
    resumed = [trained_through_restarts(data, folder, framework, each) for each in (False, True)]
    return [*resumed, trained_without_the_callback(data, framework)]


def check_arrays(data, framework):
    """They equal NumPy's, and lie where the engine has decoded them."""
    arguments = {"features": ("image", "label", "name"), "image_size": (100, 120), **ORDER}
    expected = list(liquid_tf.Loader(data, **arguments))
    kept = list(liquid_tf.Loader(data, framework=framework, **arguments))
    for (images, labels, names), wanted in zip(kept, expected, strict=True):
        assert keras.ops.is_tensor(images) and keras.ops.is_tensor(labels)
        if framework == "torch":
            assert images.is_contiguous(memory_format=sys.modules["torch"].channels_last)
            images = images.permute(0, 2, 3, 1)
        address = images.data_ptr() if framework == "torch" else images.unsafe_buffer_pointer()
        assert address % 4096 == 0  # The engine's pool maps whole pages, and allocators do not.
        for own, other in zip((images, labels, names), wanted, strict=True):
            np.testing.assert_array_equal(np.asarray(own), other, strict=True)
    for case in proof.cases():  # The self-test must not fail a GPU for an error of its own.
        assert proof.compare(framework, "cpu", case) == 0
    empty = liquid_tf.Loader(data, framework=framework, batch_size=26, shard=(1, 2))
    assert [len(images) for images, _ in empty] == [26, 0]
    single = liquid_tf.Loader(data, framework=framework, batch_size=None, shuffle=False)
    image, label = next(iter(single))
    assert (tuple(image.shape), int(label)) == ((3, 4, 4) if framework == "torch" else (4, 4, 3), 0)


if __name__ == "__main__":
    data, folder = map(Path, sys.argv[1:])
    check_arrays(data, keras.backend.backend())
    print(json.dumps(runs(data, folder, keras.backend.backend())))
