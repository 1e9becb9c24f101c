"""`Loader`: the engine's batches for PyTorch, JAX and NumPy, with no TensorFlow."""

import functools
import itertools
import math
import re
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from liquid_tf.base import native
from liquid_tf.base.errors import DamageError, InputError, check_integer
from liquid_tf.loading import dlpack, gpus, keras_input, selftest
from liquid_tf.loading.augmentation import AugmentLike
from liquid_tf.loading.choosing import ExamplesLike
from liquid_tf.loading.engine import PassStart
from liquid_tf.loading.frameworks import Framework, framework_of
from liquid_tf.loading.geometry import CropLike, FlipLike, SizeLike
from liquid_tf.loading.opening import Arguments, Opened, open_split
from liquid_tf.loading.options import Options, Targets, check_options
from liquid_tf.loading.order import worker_of
from liquid_tf.loading.ranks import Rank, find_rank
from liquid_tf.loading.recipe import FeaturesLike
from liquid_tf.loading.request import as_batch, outputs_of
from liquid_tf.loading.views import ViewsLike


class Gpus(NamedTuple):
    decodes: int | None = None
    uploads: int | None = None  # The framework copies what the CPU has decoded to this one.


def choose_gpu(framework: Framework, device: str, local_rank: int = 0) -> Gpus:
    asked = re.fullmatch(r"auto|cpu|(?:gpu|cuda)(?::(\d+))?", str(device).lower())
    if asked is None:
        raise InputError(f'device must be "auto", "cpu", "gpu" or such as "gpu:1", not {device!r}.')
    if asked[0] == "cpu":
        return Gpus()
    if asked[0] == "auto":
        if (gpu := framework.automatic_gpu(local_rank)) is None:
            return Gpus()
        if problem := why_gpu_is_unproven(framework, gpu):
            gpus.say_once(f"liquid_tf decodes on the CPU. {problem}")
            return Gpus(uploads=gpu)
        return Gpus(decodes=gpu)
    gpu = framework.own_gpu(local_rank) if asked[1] is None else int(asked[1])
    if gpu is None or gpu not in framework.gpus():
        raise InputError(
            f'device={device!r}, but {framework.name} sees no such GPU. Pass device="auto".'
        )
    if problem := gpus.load_kernels(gpus.describe(gpu)[1]):
        raise InputError(f"liquid_tf cannot decode on gpu:{gpu}. {problem}")
    return Gpus(decodes=gpu)


def why_gpu_is_unproven(framework: Framework, gpu: int) -> str | None:
    """Returns None if its kernels compile and the self-test passes."""
    problem = gpus.load_kernels(gpus.describe(gpu)[1])
    return problem or selftest.failure(selftest.proof_for_loader(framework, gpu))


def _each_example(values: Any, row_splits: Any) -> list[Any]:
    return [values[begin:end] for begin, end in itertools.pairwise(row_splits.tolist())]


class _Share:
    """One rank's part of each epoch, and its place there.

    Attributes:
        position: Where a restored run would go on. `skip` counts from the pass's first epoch.
        moves: How often the position has been set. A pass from before that no longer changes it.
        begun: Whether a pass has begun since then.
    """

    def __init__(self, arguments: Arguments, rank: Rank) -> None:
        check_options(arguments.options)
        if arguments.options.threads is None and rank.local_total > 1:
            options = replace(arguments.options, threads=rank.threads())
            arguments = replace(arguments, options=options)
        if arguments.seed is None and rank.total > 1:  # They must agree, and cannot ask each other.
            arguments = replace(arguments, seed=0)
        self.rank, self.opened = rank, open_split(arguments, rank.total, int32_on_host=False)
        self.outputs, self.steps = outputs_of(self.opened.recipe), self.opened.order.steps_per_epoch
        self.opened.engine.release_request()  # Only a TensorFlow graph needs it again.
        self.epochs = arguments.epochs and int(arguments.epochs)
        self.position = self.opened.engine.next_pass(rank.number)
        self.first_seed, self.moves, self.begun = self.position.seed, 0, False
        self.gpus: set[int] = set()  # That it has decoded on.
        weakref.finalize(self, _trim, self.gpus).atexit = False

    def move(self, position: PassStart) -> None:
        self.position, self.moves, self.begun = position, self.moves + 1, False
        if self.rank.total > 1 and position.skip > 0:  # Cursor::Begin negates it again.
            position = position._replace(retry=-position.retry)
        self.opened.engine.move_cursor(self.rank.number, position)


def _trim(numbers: set[int]) -> None:
    for number in numbers:
        native.functions.liquid_trim_gpu(number)


class _Pass:
    """It begins when its first batch is pulled, since Keras and Lightning make iterators early."""

    def __init__(self, share: _Share, framework: Framework, where: Gpus) -> None:
        self._share, self._number, self._moves = share, 0, 0
        self._start: PassStart | None = None
        self._end = share.epochs * share.steps if share.epochs else math.inf
        self._gpu = -1 if where.decodes is None else where.decodes
        self._convert: Callable[[dlpack.Array], Any] = framework.wrap
        if where.uploads is not None:
            self._convert = functools.partial(framework.upload, where.uploads)

    def __iter__(self) -> "_Pass":
        return self

    def _begin(self) -> PassStart:
        share = self._share
        start = self._start = share.opened.engine.begin_pass(
            share.rank.number, share.epochs or 1, shared=share.rank.total > 1
        )
        self._moves, share.begun = share.moves, True
        self._reach(start, start.skip)
        return start

    def _reach(self, start: PassStart, number: int) -> None:
        """Notes that the batches before `number` have been delivered."""
        share, self._number = self._share, number
        if self._moves != share.moves:
            return
        epochs, step = divmod(number, share.steps)
        if share.rank.total > 1 and step == 0 and epochs > 0:
            share.opened.engine.finish_epochs(share.rank.number, start.epoch + epochs)
        if number < self._end:
            share.position = PassStart(start.seed, start.epoch, number, start.retry)
        else:
            share.position = share.opened.engine.next_pass(share.rank.number)

    def __next__(self) -> Any:
        share, start = self._share, self._start or self._begin()
        if self._number >= self._end:
            raise StopIteration
        epochs, step = divmod(self._number, share.steps)
        epoch = start.epoch + epochs
        key = dlpack.Key(share.rank.number, start.seed, epoch, step, start.retry, self._gpu)
        try:
            values = dlpack.take(share.opened.engine, key, share.outputs, self._convert)
        except DamageError:  # A caller who catches it gets the next batch.
            self._reach(start, self._number + 1)
            raise
        self._reach(start, self._number + 1)
        return as_batch(share.opened.recipe, share.outputs, values, _each_example)


class Loader:
    """Loads a dataset for PyTorch, JAX or NumPy. Each loop over it has the next epoch.

    It gives the same batches as `dataset`, bit for bit, and needs no TensorFlow. Arrays are handed
    over without a copy, and one that you keep is never overwritten. docs/loader.md has the details.

    Example:
        train = liquid_tf.Loader("data", framework="torch", image_size=224, crop="random_resized")
        for images, labels in train:
            loss = cross_entropy(model(images / 255), labels.long())

    Args:
        path: A dataset, a folder of images, `Examples`, or a dict of those and their weights. The
            arguments that are not listed here are those of `dataset`.
        framework: "numpy", "torch" or "jax". For PyTorch, images and masks are [batch, channels,
            height, width], in channels-last memory.
        seed: An integer that fixes the order and the crops. Among several ranks, the default is 0.
        shard: This process's (index, count). The default comes from torchrun, `torch.distributed`
            or `jax.distributed`. Pass (0, 1) to load everything.
        device: Where to decode: "auto", "cpu", "gpu", or a name such as "gpu:1". With "auto", the
            arrays of PyTorch and JAX lie on this rank's GPU, if it has one.

    Raises:
        DamageError: A shard is missing or, in a loop, a record is damaged.
    """

    batch_sampler = None  # Lightning reads it from whatever has a `sampler`.

    def __init__(
        self,
        path: ExamplesLike,
        *,
        framework: str = "numpy",
        split: str | None = None,
        batch_size: int | None = 32,
        remainder: str = "keep",
        features: FeaturesLike = None,
        image_size: SizeLike = None,
        crop: CropLike = None,
        flip: FlipLike = False,
        antialias: bool = True,
        interpolation: str = "bilinear",
        augment: AugmentLike = None,
        views: ViewsLike = None,
        dtype: Any = None,
        targets: Targets = Targets(),
        shuffle: bool | str | None = None,
        sampling: str | None = None,
        seed: int | None = None,
        epochs: int | None = 1,
        start_step: int = 0,
        shard: Sequence[int] | None = None,
        device: str = "auto",
        options: Options = Options(),
    ) -> None:
        self._arguments = Arguments(
            path=path,
            split=split,
            batch_size=batch_size,
            remainder=remainder,
            features=features,
            image_size=image_size,
            crop=crop,
            flip=flip,
            antialias=antialias,
            interpolation=interpolation,
            augment=augment,
            views=views,
            dtype=dtype,
            targets=targets,
            shuffle=shuffle,
            sampling=sampling,
            seed=seed,
            epochs=epochs,
            start_step=start_step,
            options=options,
        )
        self._framework, self._device = framework_of(framework), device
        self._shard = None if shard is None else worker_of(shard)
        self._open()
        self._framework.check_types(self._share.outputs)
        if start_step and self.opened.lacks_seed:
            raise InputError("Pass seed= with start_step=, so that each run has the same order.")
        if str(device).lower() != "auto":  # That would start the framework's GPUs too early.
            choose_gpu(self._framework, device, self._share.rank.local_number)

    def _rank(self) -> Rank:
        found = find_rank()
        return found if self._shard is None else Rank(*self._shard, *found[2:])

    def _open(self) -> None:
        self._share = _Share(self._arguments, self._rank())
        keras_input.accept(Loader, Loader._new_pass)

    def _current_share(self) -> _Share:
        """Lightning, for one, starts the other ranks only after the loader has been made."""
        old, rank = self._share, self._rank()
        if old.rank[:2] != rank[:2] or (old.rank != rank and not old.begun):
            self._open()
            if old.moves and not old.begun:  # It has been told where to start.
                restored = old.position.seed != old.first_seed
                seed = old.position.seed if restored else self._share.first_seed
                self._share.move(old.position._replace(seed=seed))
        return self._share

    def _used_share(self) -> _Share:
        """What a pass has done still counts once the process group is destroyed."""
        return self._share if self._share.begun else self._current_share()

    @property
    def opened(self) -> Opened:
        """The engine and its settings. It is for the package's own use."""
        return self._current_share().opened

    @property
    def skipped(self) -> int:
        """How many damaged records `on_error="skip"` has passed over."""
        return self._used_share().opened.engine.totals().skipped

    @property
    def sampler(self) -> "Loader":
        """The loader itself, for Lightning and other code that calls `sampler.set_epoch`."""
        return self

    def __len__(self) -> int:
        """The batches in a whole pass. It is the same on every rank."""
        share = self._current_share()
        if share.epochs is None:
            raise TypeError("A Loader with epochs=None never ends, so it has no length.")
        return share.epochs * share.steps

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        return self._new_pass(True)

    def _new_pass(self, channels_first: bool) -> Iterator[Any]:
        share = self._current_share()
        where = choose_gpu(self._framework, self._device, share.rank.local_number)
        if where.decodes is not None:
            share.gpus.add(where.decodes)
        return _Pass(share, type(self._framework)(channels_first), where)

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass start with this epoch. A position restored within it is kept.

        Example:
            for epoch in range(first_epoch, 90):
                train.set_epoch(epoch)
        """
        check_integer("epoch", epoch, 0)
        share = self._current_share()
        if share.begun or share.position.epoch != epoch:
            share.move(PassStart(share.position.seed, int(epoch)))

    def state_dict(self) -> dict[str, int]:
        """Returns the seed, and the position after the last batch that was delivered.

        Example:
            torch.save({"model": model.state_dict(), "input": train.state_dict()}, "saved.pt")
        """
        share = self._used_share()
        order, position = share.opened.order, share.position
        return {
            "seed": position.seed,
            "epoch": position.epoch,
            "step": position.skip,
            "retry": position.retry,
            "examples": order.length,
            "total_batch_size": order.batch_size * order.workers,
        }

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Makes the next pass go on from there, at no cost. One rank's state serves all ranks.

        Example:
            train.load_state_dict(torch.load("saved.pt")["input"])
        """
        share, own = self._current_share(), self.state_dict()
        if not isinstance(state, Mapping) or not own.keys() <= state.keys():
            raise InputError(f"load_state_dict takes the result of state_dict, but got {state!r}.")
        given = {name: int(state[name]) for name in own}  # A checkpoint may have made them arrays.
        for name in ("examples", "total_batch_size"):
            if given["step"] and given[name] != own[name]:
                raise InputError(
                    f"The state was saved within an epoch with {name}={given[name]}, but this "
                    f"loader has {own[name]}. Call set_epoch to start that epoch again instead."
                )
        for name in ("seed", "epoch"):
            check_integer(f"The state's {name}", given[name], 0)
        check_integer("The state's step", given["step"], 0, len(self) if share.epochs else 2**62)
        share.move(PassStart(given["seed"], given["epoch"], given["step"], given["retry"]))

    def __getstate__(self) -> tuple[Any, ...]:
        """A spawned process opens the dataset again, and finds its own rank."""
        share = self._share
        settings = self._arguments, self._framework.name, self._device, self._shard
        return *settings, share.position

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        arguments, framework, self._device, self._shard, position = state
        self._arguments = replace(arguments, seed=position.seed)
        self._framework = framework_of(framework)
        self._open()
        self._share.move(position)
