"""One of two workers, which gives a strategy plain datasets and prints its labels: DATA."""

import json
import sys

import pytest
import tensorflow as tf

import liquid_tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
index = strategy.cluster_resolver.task_id


def two_epochs(**arguments):
    dataset = liquid_tf.dataset(sys.argv[1], features="label", seed=0, **arguments)
    if index == 0:
        next(iter(dataset))
    distributed = strategy.experimental_distribute_dataset(dataset)
    local = strategy.experimental_local_results
    return [[int(label) for batch in distributed for label in local(batch)[0]] for _ in range(2)]


with pytest.raises(ValueError, match=r"one of several workers\. Pass seed="):
    liquid_tf.dataset(sys.argv[1])
print(json.dumps(two_epochs(batch_size=4, shard=(index, 2)) + two_epochs(batch_size=4)))
