"""Whole programs, each in real processes: resuming, the examples, and other back ends."""

import importlib.util
import json
import re
import signal
import socket
from contextlib import ExitStack

import pytest
from forked import Script, run_script
from support import ROOT, labels, run

import liquid_tf

EXAMPLES = ROOT / "examples"


def free_addresses(count):
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]


# The kills land inside epoch 1, twice running, and at the very end of epoch 0.
@pytest.mark.parametrize(("kills", "endless"), [((7, 2), 0), ((5,), 0), ((7,), 1)])
def test_a_killed_fit_neither_repeats_nor_skips_a_batch(numbered, tmp_path, kills, endless):
    program = (ROOT / "tests/resumable_fit.py", numbered, tmp_path)
    for kill_at in kills:
        run_script(*program, kill_at, endless, status=-signal.SIGKILL)
    run_script(*program, 0, endless)
    trained = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    assert trained == labels(
        liquid_tf.dataset(numbered, batch_size=10, remainder="drop", seed=7, epochs=3)
    )


def test_the_callback_needs_a_seed_and_whole_passes(numbered):
    with pytest.raises(ValueError, match="seed="):
        liquid_tf.Callback(liquid_tf.dataset(numbered))
    with pytest.raises(ValueError, match="length was changed"):
        liquid_tf.Callback(liquid_tf.dataset(numbered, seed=0).repeat())


def test_the_classifier_learns():
    output = run(EXAMPLES / "classify.py")
    assert float(re.search(r"validation accuracy: (\S+)", output)[1]) > 0.8


def test_the_segmenter_learns():
    first, last = re.search(
        r"loss: from (\S+) to (\S+)", run_script(EXAMPLES / "segment.py")
    ).groups()
    assert float(last) < 0.7 * float(first)


def test_mirrored_strategy_fits(numbered):
    assert "steps: 3," in run_script(EXAMPLES / "mirrored.py", numbered)


def test_two_workers_count_each_example_once_and_end_with_the_same_weights(numbered):
    cluster = {"worker": free_addresses(2)}

    def worker(index):
        config = {"cluster": cluster, "task": {"type": "worker", "index": index}}
        return Script(EXAMPLES / "multi_worker.py", numbered, TF_CONFIG=json.dumps(config))

    with worker(0) as chief, worker(1) as other:
        first, second = chief.finish(), other.finish()
    assert first == second and first.count("53 examples on all workers") == 2


def test_the_data_service_serves_each_example_once_an_epoch(mixed):
    program = (EXAMPLES / "data_service.py", "--dispatcher", *free_addresses(1))
    with ExitStack() as stack:
        servers = [
            stack.enter_context(Script(*program, role, "--host=127.0.0.1"))
            for role in ("dispatcher", "worker", "worker")
        ]
        assert [server.first_line() for server in servers] == ["ready"] * 3
        assert "23 examples, each seen [2] times" in run_script(*program, "client", "--data", mixed)


OTHER_BACK_END = """
import sys, keras, liquid_tf
dataset = liquid_tf.dataset(sys.argv[1], batch_size=10, remainder="drop", seed=7)
class LabelSum(keras.metrics.Sum):
    def update_state(self, y, y_pred, sample_weight=None):
        super().update_state(y)
model = keras.Sequential([keras.Input((4, 4, 3)), keras.layers.Flatten(), keras.layers.Dense(1)])
model.compile("adam", "mse", metrics=[LabelSum(name="sum")])
history = model.fit(dataset, epochs=3, verbose=0, callbacks=[liquid_tf.Callback(dataset)])
print(keras.backend.backend(), [int(total) for total in history.history["sum"]])
"""


@pytest.mark.parametrize("back_end", ["jax", "torch"])
def test_other_back_ends_see_the_same_epochs(numbered, back_end):
    if importlib.util.find_spec(back_end) is None:
        pytest.skip(f"needs {back_end}")
    dataset = liquid_tf.dataset(numbered, batch_size=10, remainder="drop", seed=7)
    sums = [sum(map(sum, labels(dataset))) for _ in range(3)]
    assert len(set(sums)) == 3
    output = run("-c", OTHER_BACK_END, numbered, KERAS_BACKEND=back_end, JAX_PLATFORMS="cpu")
    assert output == f"{back_end} {sums}\n"
