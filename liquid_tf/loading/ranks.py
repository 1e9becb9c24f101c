"""Finds this process's place among those that torchrun, Lightning or JAX has started."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from liquid_tf.base.threads import cores

# Of torchrun, Open MPI and Slurm. Slurm's total may go on, as in "4(x2)".
_LOCAL_RANKS = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID")
_LOCAL_TOTALS = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE")


class Rank(NamedTuple):
    number: int = 0
    total: int = 1
    local_number: int = 0  # Among those on this machine.
    local_total: int = 1

    def threads(self) -> int:
        """Its share of the cores. A launcher may have pinned it to that share already."""
        shared = cores()
        with suppress(OSError):
            if len(launchers := os.sched_getaffinity(os.getppid())) > len(os.sched_getaffinity(0)):
                shared = len(launchers)
        return max(1, min(cores(), shared // self.local_total))


def _from_environment(*names: str) -> int | None:
    for name in names:
        if (number := os.environ.get(name, "").split(",")[0].split("(")[0]).isdecimal():
            return int(number)
    return None


def _guess_local_total(total: int, gpus_each: int = 1) -> int:
    """As many as this machine has GPUs for. Without any, all processes are taken to be here."""
    gpus = len(list(Path("/dev").glob("nvidia[0-9]*")))
    return min(total, max(1, gpus // gpus_each)) if gpus else total


def _among(number: int, total: int, guessed_local_total: int) -> Rank:
    local_total = min(_from_environment(*_LOCAL_TOTALS) or guessed_local_total, total)
    local_number = _from_environment(*_LOCAL_RANKS)
    return Rank(
        number, total, number % local_total if local_number is None else local_number, local_total
    )


def find_rank() -> Rank:
    """It imports no framework and starts none, since the program may have yet to set it up."""
    group = sys.modules.get("torch.distributed")
    if group and group.is_available() and group.is_initialized():
        total = group.get_world_size()
        return _among(group.get_rank(), total, _guess_local_total(total))
    jax = sys.modules.get("jax")
    if jax and getattr(jax.distributed, "is_initialized", bool)():
        total, on_tpu = jax.process_count(), jax.default_backend() == "tpu"
        local_total = 1 if on_tpu else _guess_local_total(total, jax.local_device_count())
        return _among(jax.process_index(), total, local_total)
    number, total = _from_environment("RANK"), _from_environment("WORLD_SIZE")
    if number is not None and total is not None and number < total:
        return _among(number, total, _guess_local_total(total))
    return Rank()
