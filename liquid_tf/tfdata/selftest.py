"""Runs the proof of the GPU path in a subprocess, where a crash is harmless, and remembers it."""

import functools
import hashlib
import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import tensorflow as tf

from liquid_tf.base import native, tf_compat
from liquid_tf.loading import kernels

PASSED = "liquid_tf: the batches match"
_TIMEOUT_SECONDS = 300
# Training may have filled the GPU, which says nothing about our code.
_NO_ROOM = re.compile(r"out.of.memory|ResourceExhausted|sees no /device", re.IGNORECASE)


def _driver_version() -> str:
    kernel_module = Path("/proc/driver/nvidia/version")  # Finer, but absent under WSL.
    return f"{kernels.driver_cuda()} {kernel_module.read_text() if kernel_module.exists() else ''}"


def _record_path() -> Path:
    gpus = map(tf.config.experimental.get_device_details, tf.config.list_physical_devices("GPU"))
    key = hashlib.sha256(f"{tf.__version__} {_driver_version()} {list(gpus)}".encode())
    key.update(repr(kernels.sources()).encode())
    for path in (native.LIBRARY, tf_compat.OPS_LIBRARY):
        key.update(path.read_bytes())
    return kernels.cache_folder() / f"selftest-{key.hexdigest()[:24]}.json"


def run_proof(device: str) -> tuple[str | None, bool]:
    """Returns what went wrong, if anything, and whether that verdict will hold next time."""
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join([str(native.LIBRARY.parents[1]), *sys.path]),
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",
        "KERAS_BACKEND": "tensorflow",
    }
    command = [sys.executable, "-m", "liquid_tf.tfdata.proof", device]
    try:
        done = subprocess.run(
            command,
            env=environment,
            capture_output=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"it did not end in {_TIMEOUT_SECONDS} s", False
    if done.returncode == 0 and PASSED in done.stdout:
        return None, True
    last_words = done.stderr.strip().rpartition("\n")[2]
    lasting = not _NO_ROOM.search(done.stderr)
    return f"it ended with status {done.returncode}: {last_words}", lasting


def remember(reason: str | None) -> None:
    record = _record_path()
    with suppress(OSError):  # Without a writable cache, the next process tests again.
        record.parent.mkdir(parents=True, exist_ok=True)
        record.write_text(json.dumps({"failure": reason}))


@functools.cache
def failure() -> str | None:
    """Returns None if this build has proved itself on this driver, and otherwise why not."""
    try:
        reason = json.loads(_record_path().read_bytes())["failure"]
    except (OSError, ValueError, KeyError):
        reason, lasting = run_proof("gpu")
        if lasting:
            remember(reason)
    if reason is None:
        return None
    return (
        f"The GPU self-test failed: {reason}\nWith the GPU idle, run "
        "`python -m liquid_tf.tfdata.proof gpu` to test again and see the whole output."
    )
