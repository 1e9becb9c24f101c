"""Loads a small dataset from the bytes that are on disk now."""

import tensorflow as tf

import liquid_tf
from liquid_tf.loading.opening import Arguments, open_split
from liquid_tf.tfdata.engine_ops import EngineOps, hold_request


def load_whole(folder, epoch=0, **arguments):
    """The split as one batch. It skips tf.data, which would take twenty times as long."""
    opened = open_split(
        Arguments(path=folder, batch_size=liquid_tf.info(folder).length, **arguments)
    )
    source, none = EngineOps(opened, hold_request(opened)), tf.constant([], tf.string)
    ticket = source.ticket([0, epoch, 0, 0], 0, none, gpu=None, follows=False, shared=False)
    return source.load(ticket, none)
