"""`Loader` under Lightning's trainer, if that is installed."""

import importlib.util
import json
import socket

import pytest
from support import ROOT, labels, run

import liquid_tf

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("pytorch_lightning") is None, reason="needs pytorch-lightning"
)
PROGRAM = ROOT / "tests/helpers/lightning_fit.py"


def test_a_checkpoint_from_any_step_gives_the_rest_of_the_run(numbered, tmp_path):
    expected = labels(liquid_tf.dataset(numbered, batch_size=20, seed=7, epochs=3))
    run(PROGRAM, numbered, tmp_path, 1)
    assert json.loads((tmp_path / "0.json").read_text()) == [expected[n:] for n in range(8)]


def test_two_ranks_share_each_epoch(numbered, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = str(server.getsockname()[1])
    loopback = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": "lo"}
    run(PROGRAM, numbered, tmp_path, 2, **loopback)
    for rank in range(2):
        share = liquid_tf.dataset(numbered, batch_size=20, seed=7, epochs=3, shard=(rank, 2))
        assert json.loads((tmp_path / f"{rank}.json").read_text()) == [labels(share)]
