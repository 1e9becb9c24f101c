"""`python -m liquid_tf.tfdata.proof DEVICE`: runs the whole pipeline there, against the CPU's."""

import sys
from typing import Any

import numpy as np

from liquid_tf.loading import selftest
from liquid_tf.loading.proof import cases
from liquid_tf.tfdata import devices
from liquid_tf.tfdata.dataset import dataset


def _compare(device: str, case: dict[str, Any]) -> None:
    expected, actual = (dataset(device=on, **case) for on in ("cpu", device))
    for wanted, got in zip(expected, actual, strict=True):
        if device.upper() not in got[0].backing_device:
            sys.exit(f"The batch is on {got[0].backing_device}, not on {device}.")
        for a, b in zip(wanted, got, strict=True):
            if not np.array_equal(a, b):
                sys.exit(f"The batches of {device} differ from the CPU's, with {case}.")
    if actual.opened.engine.totals().images_on_gpu == 0:
        sys.exit(f"{device} decoded nothing.")


def main(device: str) -> None:
    for case in cases():
        _compare(device, case)
    if device.lower() in ("gpu", "gpu:0"):  # The one that `auto` takes.
        selftest.remember(devices.proof(), None)
    print(selftest.PASSED)


if __name__ == "__main__":
    main(sys.argv[1])
