"""Runs a proof of the GPU path in a subprocess, where a crash is harmless, and remembers it."""

import functools
import hashlib
import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from liquid_tf.base import native, tf_compat
from liquid_tf.loading import gpus, kernels
from liquid_tf.loading.frameworks import Framework

PASSED = "liquid_tf: the batches match"
_TIMEOUT_SECONDS = 300
# Training may have filled the GPU, or may hold it alone. That says nothing about our code.
_NO_ROOM = re.compile(
    r"out.of.memory|Resource.?Exhausted|sees no |busy or unavailable", re.IGNORECASE
)
# Without the first two, TensorFlow and JAX would each ask for most of the GPU's memory.
_ENVIRONMENT = {
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "KERAS_BACKEND": "tensorflow",
}


@dataclass(frozen=True)
class Proof:
    """A program that compares a GPU's batches with the CPU's, and prints PASSED."""

    arguments: tuple[str, ...]  # Of `python -m`.
    subject: str  # The framework's version and the GPUs. The verdict holds for these alone.


def proof_for_loader(framework: Framework, gpu: int) -> Proof:
    arguments = ("liquid_tf.loading.proof", framework.name, f"gpu:{gpu}")
    return Proof(arguments, f"{framework.name} {framework.module.__version__} {gpus.describe(gpu)}")


def _driver_version() -> str:
    kernel_module = Path("/proc/driver/nvidia/version")  # Finer, but absent under WSL.
    return f"{kernels.driver_cuda()} {kernel_module.read_text() if kernel_module.exists() else ''}"


def _record_path(proof: Proof) -> Path:
    key = hashlib.sha256(f"{proof.subject} {_driver_version()} {kernels.sources()}".encode())
    for path in (native.LIBRARY, tf_compat.OPS_LIBRARY):
        key.update(path.read_bytes())
    return kernels.cache_folder() / f"selftest-{key.hexdigest()[:24]}.json"


def run_proof(proof: Proof) -> tuple[str | None, bool]:
    """Returns what went wrong, if anything, and whether that verdict will hold next time."""
    path = os.pathsep.join([str(native.LIBRARY.parents[1]), *sys.path])
    try:
        done = subprocess.run(
            [sys.executable, "-m", *proof.arguments],
            env={**os.environ, **_ENVIRONMENT, "PYTHONPATH": path},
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


def remember(proof: Proof, reason: str | None) -> None:
    record = _record_path(proof)
    with suppress(OSError):  # Without a writable cache, the next process tests again.
        record.parent.mkdir(parents=True, exist_ok=True)
        record.write_text(json.dumps({"failure": reason}))


@functools.cache
def failure(proof: Proof) -> str | None:
    """Returns None if this build has proved itself on this driver, and otherwise why not."""
    try:
        reason = json.loads(_record_path(proof).read_bytes())["failure"]
    except (OSError, ValueError, KeyError):
        reason, lasting = run_proof(proof)
        if lasting:
            remember(proof, reason)
    if reason is None:
        return None
    return (
        f"The GPU self-test failed: {reason}\nWith the GPU idle, run "
        f"`python -m {' '.join(proof.arguments)}` to test again and see the whole output."
    )
