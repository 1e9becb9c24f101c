"""Settings that change how a dataset is loaded, never what a sound one yields."""

from dataclasses import dataclass
from numbers import Real
from pathlib import Path

from liquid_tf.errors import InputError, check_choice, check_integer
from liquid_tf.locations import PathLike, locate


def _check_bytes(name: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not least <= float(value) < 2**62:
        raise InputError(
            f"{name} must be a number of bytes, at least {least}, such as 200e6, but is {value!r}."
        )


@dataclass(frozen=True, kw_only=True)
class Options:
    """Loader settings.

    Attributes:
        threads: How many threads decode. By default, one for each core.
        on_error: "fail" stops at a damaged record. "skip" logs it and takes another example.
        max_read_rate: The most bytes a second to take from storage.
        cache_bytes: The size of a cache that fills once and never evicts.
        cache_folder: Puts the cache on a local disk, where later runs find it, and not in memory.
            Without `cache_bytes`, it takes the whole split.
    """

    threads: int | None = None
    on_error: str = "fail"
    max_read_rate: float | None = None
    cache_bytes: float = 0
    cache_folder: PathLike | None = None

    def __post_init__(self) -> None:
        if self.threads is not None:
            check_integer("threads", self.threads, 1, 4096)
        check_choice("on_error", self.on_error, ("fail", "skip"))
        if self.max_read_rate is not None:
            _check_bytes("max_read_rate", self.max_read_rate, 1)
        _check_bytes("cache_bytes", self.cache_bytes, 0)
        if self.cache_folder is not None and not isinstance(locate(self.cache_folder), Path):
            raise InputError(f"cache_folder must be on a local disk, but is {self.cache_folder}.")


def check_options(options: object) -> None:
    if not isinstance(options, Options):
        raise InputError(
            f"options must be a liquid_tf.Options, not a {type(options).__module__}."
            f"{type(options).__name__}. Give tf.data's to with_options()."
        )
