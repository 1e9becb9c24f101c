"""What `Loader` needs of NumPy, PyTorch and JAX: their GPUs, and their kind of array.

A GPU has the number that CUDA gives it in this process.
"""

import importlib
import importlib.util
from collections.abc import Sequence
from typing import Any

from liquid_tf.base.errors import InputError, check_choice
from liquid_tf.loading import gpus
from liquid_tf.loading.dlpack import Array
from liquid_tf.loading.request import Kind, Output


class Framework:
    """NumPy, whose arrays lie on the host even if a GPU has decoded them."""

    name = "numpy"

    def __init__(self, channels_first: bool = True) -> None:
        self.channels_first = channels_first  # Only PyTorch's images ever are.
        try:
            self.module: Any = importlib.import_module(self.name)
        except ModuleNotFoundError as error:
            raise InputError(f"framework={self.name!r} cannot be imported: {error}.") from None

    def check_types(self, outputs: Sequence[Output]) -> None:
        wanted = self.name == "numpy" and any(each.dtype == "bfloat16" for each in outputs)
        if wanted and importlib.util.find_spec("ml_dtypes") is None:
            raise InputError('NumPy has no bfloat16. Install ml_dtypes, or pass dtype="float16".')

    def gpus(self) -> list[int]:
        """Those that this process may use."""
        return list(range(gpus.count()))

    def own_gpu(self, local_rank: int) -> int | None:
        """The one that "gpu" means."""
        found = self.gpus()
        return found[local_rank % len(found)] if found else None

    def automatic_gpu(self, local_rank: int) -> int | None:
        """The one that "auto" means."""
        return None

    def wrap(self, array: Array) -> Any:
        """The framework's own array, where the engine has put it."""
        return array.as_numpy()

    def upload(self, gpu: int, array: Array) -> Any:
        """The same on `gpu`, of an array on the host."""
        raise NotImplementedError


class Torch(Framework):
    name = "torch"

    def gpus(self) -> list[int]:
        cuda = self.module.cuda
        return list(range(cuda.device_count())) if cuda.is_available() else []

    def own_gpu(self, local_rank: int) -> int | None:
        cuda = self.module.cuda
        # The first GPU is current until the program chooses one, so it tells us nothing.
        chosen = cuda.current_device() if cuda.is_initialized() else 0
        return chosen or super().own_gpu(local_rank)

    automatic_gpu = own_gpu

    def wrap(self, array: Array) -> Any:
        tensor = self.module.from_dlpack(array)
        moves = self.channels_first and array.output.kind is Kind.PIXELS
        return tensor.movedim(-1, -3) if moves else tensor

    def upload(self, gpu: int, array: Array) -> Any:
        # CUDA has taken the bytes of pageable memory by the time that this returns.
        return self.wrap(array).to(f"cuda:{gpu}", non_blocking=True)


class Jax(Framework):
    name = "jax"

    def _devices(self) -> dict[int, Any]:
        devices = self.module.local_devices()
        return {
            each.local_hardware_id: each for each in devices if each.platform in ("gpu", "cuda")
        }

    def gpus(self) -> list[int]:
        return list(self._devices())

    def own_gpu(self, local_rank: int) -> int | None:
        """JAX has given each process its own GPUs already."""
        return super().own_gpu(0)

    automatic_gpu = own_gpu

    def wrap(self, array: Array) -> Any:
        return importlib.import_module("jax.dlpack").from_dlpack(array)

    def upload(self, gpu: int, array: Array) -> Any:
        return self.module.device_put(array.as_numpy(), self._devices()[gpu])


FRAMEWORKS = {kind.name: kind for kind in (Framework, Torch, Jax)}


def framework_of(name: str) -> Framework:
    check_choice("framework", name, FRAMEWORKS)
    return FRAMEWORKS[name]()
