"""`Loader` in two real processes on this machine, under torchrun and `jax.distributed`."""

import json
import re
import socket

import pytest
from support import ROOT, finish, run, start, without_tensorflow

RANK = """
import json, sys, liquid_tf
data, framework, *joining = sys.argv[1:]
loader = liquid_tf.Loader(data, framework=framework, batch_size=4)
if joining:
    import jax
    address, number = joining
    jax.distributed.initialize(
        address, 2, int(number), local_device_ids=[0], cluster_detection_method="deactivate",
        coordinator_bind_address=address,
    )
epochs = [[labels.tolist() for _, labels in loader] for _ in range(2)]
sys.stdout.write(json.dumps(epochs) + "\\n")
"""


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def torchrun(port, tmp_path):
    launcher = ("-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1")
    environment = without_tensorflow(tmp_path) | {"GLOO_SOCKET_IFNAME": "lo"}
    return lambda *program: run(*launcher, f"--master-port={port}", *program, **environment)


def assert_each_example_comes_once_an_epoch(output):
    first, second = (json.loads(line) for line in output.splitlines() if line.startswith("[["))
    for a, b in zip(first, second, strict=True):
        assert len(a) == len(b) == 7
        assert sorted(label for batch in a + b for label in batch) == list(range(53))
    assert first[0] != first[1]


def test_torchruns_ranks_share_each_epoch(numbered, torchrun, tmp_path):
    (tmp_path / "rank.py").write_text(RANK)
    assert_each_example_comes_once_an_epoch(torchrun(tmp_path / "rank.py", numbered, "torch"))


def test_jaxs_processes_share_each_epoch(numbered, port, tmp_path):
    program, environment = ("-c", RANK, numbered, "jax"), without_tensorflow(tmp_path)
    ranks = [start(*program, f"127.0.0.1:{port}", number, **environment) for number in range(2)]
    assert_each_example_comes_once_an_epoch("".join(map(finish, ranks)))


def test_the_pytorch_example_learns_on_two_ranks(torchrun):
    found = re.findall(r"accuracy: (\S+) on 96 ", torchrun(ROOT / "examples/train_torch.py"))
    assert len(found) == 2 and float(found[0]) > 0.8
