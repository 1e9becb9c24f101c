"""`Loader` under Keras, PyTorch and JAX. tests/release/test_launchers.py has several ranks."""

import importlib.util
import json
import re

import loader_fit
import pytest
from resumable_fit import Recorder
from support import ROOT, labels, run, without_tensorflow

import liquid_tf


@pytest.fixture(scope="module")
def expected(numbered):
    return labels(liquid_tf.dataset(numbered, epochs=3, **loader_fit.ORDER))


@pytest.fixture(params=["jax", "torch"])
def framework(request):
    if importlib.util.find_spec(request.param) is None:
        pytest.skip(f"needs {request.param}")
    return request.param


def test_keras_on_tensorflow_gets_each_epoch_and_resumes(numbered, tmp_path, expected):
    assert loader_fit.runs(numbered, tmp_path, "numpy") == [expected] * 3


def test_keras_refuses_weights_that_it_would_ignore(numbered):
    (model := Recorder()).compile("sgd")
    with pytest.raises(ValueError, match=r"Targets\(class_weight=\)"):
        model.fit(liquid_tf.Loader(numbered), class_weight={0: 2.0})


@pytest.mark.slow
def test_other_back_ends_do_so_without_tensorflow(numbered, tmp_path, expected, framework):
    program = (ROOT / "tests/helpers/loader_fit.py", numbered, tmp_path)
    output = run(*program, KERAS_BACKEND=framework, **without_tensorflow(tmp_path))
    assert json.loads(output) == [expected] * 3


@pytest.mark.slow
def test_the_example_learns(tmp_path, framework):
    output = run(ROOT / f"examples/train_{framework}.py", **without_tensorflow(tmp_path))
    assert float(re.search(r"validation accuracy: (\S+) on 96 ", output)[1]) > 0.8
