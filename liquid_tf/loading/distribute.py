"""`distribute`: one shard of a dataset for each replica of a strategy."""

import random
from dataclasses import asdict
from typing import Any

import tensorflow as tf

from liquid_tf.errors import InputError
from liquid_tf.loading.dataset import dataset
from liquid_tf.loading.devices import ReplicaDevice
from liquid_tf.loading.options import Options, check_options
from liquid_tf.loading.reader import SharedOptions
from liquid_tf.locations import PathLike


def distribute(
    strategy: tf.distribute.Strategy, path: PathLike, **arguments: Any
) -> tf.distribute.DistributedDataset:
    """Calls `dataset(path, **arguments)` for each replica, so `batch_size` is each replica's.

    Under `MirroredStrategy` each replica decodes its share on its own device. Under other
    strategies each worker decodes on its CPU, and a shuffle needs a `seed`. The replicas of one
    process share one cache, and one cap on reading.
    """
    if "shard" in arguments:
        raise InputError("distribute gives each replica its shard. Leave out shard=.")
    replicas, devices = strategy.num_replicas_in_sync, strategy.extended.worker_devices
    wish = arguments.pop("device", "auto")
    if len(devices) == replicas and arguments.get("seed") is None:  # All in this process.
        arguments["seed"] = random.getrandbits(62)
    check_options(options := arguments.get("options", Options()))
    shared = SharedOptions(**asdict(options), replicas=len(devices))
    shards: list[tf.data.Dataset] = []

    def shard(replica: int, device: Any) -> tf.data.Dataset:
        own = {"shard": (replica, replicas), "device": device, "options": shared}
        shards.append(dataset(path, **arguments | own))
        return shards[-1]

    def for_replica(context: tf.distribute.InputContext) -> tf.data.Dataset:
        replica = context.input_pipeline_id
        return shard(replica, ReplicaDevice(wish, devices[replica], replicas))

    def for_worker(context: tf.distribute.InputContext) -> tf.data.Dataset:
        local = replicas // context.num_input_pipelines
        own = [shard(context.input_pipeline_id * local + i, "cpu") for i in range(local)]
        if local == 1:
            return own[0]
        return tf.data.Dataset.choose_from_datasets(own, tf.data.Dataset.range(local).repeat())

    if isinstance(strategy, tf.distribute.MirroredStrategy):
        each_on_its_device = tf.distribute.InputOptions(
            experimental_replication_mode=tf.distribute.InputReplicationMode.PER_REPLICA,
            experimental_place_dataset_on_device=True,
            experimental_fetch_to_device=False,
        )
        distributed = strategy.distribute_datasets_from_function(for_replica, each_on_its_device)
    elif wish in ("auto", "cpu"):
        # Fetching to the device pulls a batch, and so uses up an epoch, when an iterator is made.
        on_demand = tf.distribute.InputOptions(experimental_fetch_to_device=False)
        distributed = strategy.distribute_datasets_from_function(for_worker, on_demand)
    else:
        raise InputError(f"device={wish!r} needs MirroredStrategy. Others decode on the CPU.")
    distributed._liquid_shards = shards  # For Callback.
    distributed._cardinality = int(shards[0].cardinality())  # For Keras.
    return distributed
