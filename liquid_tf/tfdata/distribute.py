"""`distribute`: one shard of a dataset for each replica of a strategy."""

import random
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import tensorflow as tf

from liquid_tf.errors import InputError, check_choice
from liquid_tf.loading.opening import Arguments, open_split
from liquid_tf.locations import PathLike
from liquid_tf.tfdata import compat
from liquid_tf.tfdata.batches import Batches, batches_of, check_eager
from liquid_tf.tfdata.dataset import check_seed
from liquid_tf.tfdata.devices import choose_gpu, gpu_number
from liquid_tf.tfdata.iterator import Delivery, GpuIterator, HostIterator
from liquid_tf.tfdata.source import Source, hold_request


class Distributed(compat.DistributedDatasetsFromFunction):
    """TensorFlow's own, with the shards that it is made of. Only `iter` takes the GPU path."""

    shards: list[Batches]
    _tickets: tf.data.Dataset | None = None
    _delivery: Delivery

    def deliver_to_gpus(self, strategy: tf.distribute.Strategy) -> None:
        pipelines = [shard._pipeline for shard in self.shards]
        deliverers = [pipeline.deliverer() for pipeline in pipelines]

        def deliver(*tickets: Any) -> Any:
            batches = [each(*own) for each, own in zip(deliverers, tickets, strict=True)]
            return strategy.experimental_distribute_values_from_function(
                lambda context: batches[context.replica_id_in_sync_group]
            )

        with tf.device("/CPU:0"):
            self._tickets = tf.data.Dataset.zip(tuple(p.for_iterators(p.gpu) for p in pipelines))
        self._delivery = Delivery(deliver, self._tickets.element_spec, self.element_spec)

    def __iter__(self) -> Any:
        if self._tickets is None or not tf.executing_eagerly():
            return super().__iter__()
        with tf.device("/CPU:0"):
            return GpuIterator(self._delivery, HostIterator(self._tickets))


def _replica_gpus(strategy: tf.distribute.Strategy, device: str) -> list[int | None]:
    """Where each of this process's replicas decodes."""
    check_choice("device", device, ("auto", "cpu", "gpu"))
    homes = strategy.extended.worker_devices
    mirrored = isinstance(strategy, tf.distribute.MirroredStrategy)
    if device == "gpu" and not mirrored:
        raise InputError('device="gpu" needs MirroredStrategy. Others decode on the CPU.')
    gpus = [gpu_number(home) if mirrored else None for home in homes]
    if device == "gpu" and None in gpus:
        raise InputError(f'device="gpu", but a replica is on {homes[gpus.index(None)]}.')
    return [None] * len(homes) if None in gpus or choose_gpu(device) is None else gpus


def distribute(
    strategy: tf.distribute.Strategy, path: PathLike, **arguments: Any
) -> tf.distribute.DistributedDataset:
    """Calls `dataset(path, **arguments)` for each replica, so `batch_size` is each replica's.

    Under `MirroredStrategy` each replica's GPU helps to decode its share. Under other strategies
    each worker decodes on its CPU, and a shuffle needs a `seed`. The replicas of one process share
    its threads, one cache, and one cap on reading.
    """
    check_eager("distribute")
    if "shard" in arguments:
        raise InputError("distribute gives each replica its shard. Leave out shard=.")
    gpus = _replica_gpus(strategy, str(arguments.pop("device", "auto")).lower())
    map_fn: Callable[..., Any] | None = arguments.pop("map_fn", None)
    given, replicas = Arguments(path=path, **arguments), strategy.num_replicas_in_sync
    in_one_process = len(gpus) == replicas
    if in_one_process and given.seed is None:
        given = replace(given, seed=random.getrandbits(62))
    opened = open_split(given, replicas, len(gpus))
    check_seed(opened)
    request, shards = hold_request(opened), []

    def for_worker(context: tf.distribute.InputContext) -> tf.data.Dataset:
        local = replicas // context.num_input_pipelines
        first = context.input_pipeline_id * local
        for i in range(local):
            source = Source(opened, request, first + i, map_fn=map_fn)
            shards.append(batches_of(source, shared=not in_one_process, gpu=gpus[i % len(gpus)]))
        own = [shard._pipeline.as_branch() for shard in shards[-local:]]
        if local == 1:
            return own[0]
        return tf.data.Dataset.choose_from_datasets(own, tf.data.Dataset.range(local).repeat())

    # Fetching to the device pulls a batch, and so uses up an epoch, when an iterator is made.
    on_demand = tf.distribute.InputOptions(experimental_fetch_to_device=False)
    distributed = strategy.distribute_datasets_from_function(for_worker, on_demand)
    distributed.__class__ = Distributed
    distributed.shards = shards
    distributed._cardinality = int(shards[0].cardinality())  # For Keras.
    if None not in gpus:
        distributed.deliver_to_gpus(strategy)
    return distributed
