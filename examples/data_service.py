"""Decodes on the workers of a tf.data service. Start a dispatcher, some workers, and a client.

Each worker must import liquid_tf, and must see the dataset at the same path as the client.
"""

import argparse
from collections import Counter

import tensorflow as tf

import liquid_tf

service = tf.data.experimental.service


def client(dispatcher: str, data: str, epochs: int) -> None:
    batches = liquid_tf.dataset(
        data, features=("image", "name"), image_size=(64, 64), seed=0, epochs=epochs, device="cpu"
    )
    # The dispatcher assigns the steps, so each batch is decoded by just one worker.
    served = batches.apply(service.distribute(service.ShardingPolicy.DYNAMIC, dispatcher))
    seen = Counter(name for _, names in served.as_numpy_iterator() for name in names)
    print(f"{len(seen)} examples, each seen {sorted(set(seen.values()))} times")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("role", choices=("dispatcher", "worker", "client"))
    parser.add_argument("--dispatcher", default="localhost:5050", help="host:port")
    parser.add_argument("--host", default="localhost", help="at which clients reach this worker")
    parser.add_argument("--data", help="for the client: a converted dataset")
    parser.add_argument("--epochs", type=int, default=2)
    flags = parser.parse_args()
    if flags.role == "client":
        client(flags.dispatcher, flags.data, flags.epochs)
    else:
        server = (
            service.DispatchServer(service.DispatcherConfig(int(flags.dispatcher.split(":")[-1])))
            if flags.role == "dispatcher"
            else service.WorkerServer(
                service.WorkerConfig(flags.dispatcher, f"{flags.host}:%port%")
            )
        )
        print("ready", flush=True)
        server.join()
