"""Settings that change how a dataset is loaded, never what a sound one yields."""

from dataclasses import dataclass

import tensorflow as tf

from liquid_tf import machine
from liquid_tf.errors import InputError, check_choice, check_integer


@dataclass(frozen=True, kw_only=True)
class Options:
    """Loader settings.

    Attributes:
        threads: How many batches are decoded at once. By default tf.data tunes it.
        on_error: "fail" stops at a damaged record. "skip" logs it and takes another example.
    """

    threads: int | None = None
    on_error: str = "fail"

    def __post_init__(self) -> None:
        if self.threads is not None:
            check_integer("threads", self.threads, 1, 4096)
        check_choice("on_error", self.on_error, ("fail", "skip"))


def check_options(options: object) -> None:
    if not isinstance(options, Options):
        raise InputError(
            f"options must be a liquid_tf.Options, not a {type(options).__module__}."
            f"{type(options).__name__}. Give tf.data's to with_options()."
        )


def cores(options: Options) -> int:
    return options.threads or machine.cores()


def tf_options(options: Options) -> tf.data.Options:
    result = tf.data.Options()
    # A warm start would pull a batch, and so use up an epoch, when an iterator is merely made.
    result.experimental_warm_start = False
    # An iterator's own state holds its epoch and seed, so a checkpoint of it is complete.
    result.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE
    if options.threads:
        result.threading.private_threadpool_size = options.threads
    return result
