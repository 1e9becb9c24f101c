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


@pytest.mark.slow
def test_a_killed_fit_neither_repeats_nor_skips_a_batch(numbered, tmp_path):
    program = (ROOT / "tests/helpers/resumable_fit.py", numbered, tmp_path)
    run_script(*program, 7, status=-signal.SIGKILL)
    run_script(*program, 0)
    trained = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    assert trained == labels(
        liquid_tf.dataset(numbered, batch_size=10, remainder="drop", seed=7, epochs=3)
    )


def test_the_callback_needs_a_seed_and_whole_passes(numbered):
    with pytest.raises(ValueError, match="seed="):
        liquid_tf.Callback(liquid_tf.dataset(numbered))
    with pytest.raises(ValueError, match="length was changed"):
        liquid_tf.Callback(liquid_tf.dataset(numbered, seed=0).repeat())


@pytest.mark.slow
def test_the_classifier_learns():
    output = run(EXAMPLES / "classify.py")
    assert float(re.search(r"validation accuracy: (\S+)", output)[1]) > 0.8


@pytest.mark.slow
def test_the_segmenter_learns():
    first, last = re.search(
        r"loss: from (\S+) to (\S+)", run_script(EXAMPLES / "segment.py")
    ).groups()
    assert float(last) < 0.7 * float(first)


@pytest.mark.slow
def test_the_upscaler_beats_interpolation():
    found = re.search(r"PSNR: from (\S+) dB .* to (\S+) dB", run_script(EXAMPLES / "upscale.py"))
    assert float(found[2]) > float(found[1]) + 1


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


@pytest.mark.slow
def test_two_workers_that_distribute_a_plain_dataset_get_each_example_once(numbered):
    cluster = {"worker": free_addresses(2)}

    def worker(index):
        config = {"cluster": cluster, "task": {"type": "worker", "index": index}}
        return Script(ROOT / "tests/helpers/two_workers.py", numbered, TF_CONFIG=json.dumps(config))

    with worker(0) as chief, worker(1) as other:
        shares = [json.loads(each.finish()) for each in (chief, other)]
    assert [sorted(a + b) for a, b in zip(*shares, strict=True)] == [list(range(53))] * 4


@pytest.mark.parametrize("back_end", ["jax", "torch"])
@pytest.mark.slow
def test_other_back_ends_see_the_same_epochs_and_resume(numbered, tmp_path, back_end):
    if importlib.util.find_spec(back_end) is None:
        pytest.skip(f"needs {back_end}")
    expected = labels(
        liquid_tf.dataset(numbered, batch_size=10, remainder="drop", seed=7, epochs=3)
    )
    program = (ROOT / "tests/helpers/resumable_fit.py", numbered, tmp_path)
    output = run(*program, KERAS_BACKEND=back_end, JAX_PLATFORMS="cpu")
    assert json.loads(output) == [back_end, expected, expected]


@pytest.mark.parametrize("job", ["numpy_behaviour", "no_threads", "fork", "full_disk"])
def test_a_hardship_gives_the_same_batches_or_a_plain_error(annotated, job):
    assert run_script(ROOT / "tests/helpers/hardships.py", job, annotated) == "done\n"
