"""`import liquid_tf` imports no framework, and yet TensorFlow gets our ops."""

import ast
import sys
from pathlib import Path

import pytest
from support import ROOT, run, without_tensorflow

import liquid_tf
from liquid_tf.base.imports import when_imported


def test_all_but_tf_data_works_without_tensorflow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    output = run(ROOT / "tests/wheel/bare_job.py", **without_tensorflow(tmp_path))
    assert "All 12 records are intact." in output and "4200  1" in output
    assert "liquid_tf.dataset needs tensorflow" in output and "It trained" in output


@pytest.mark.slow
def test_tensorflow_gets_the_ops_if_it_is_imported_later(numbered):
    program = f"""if True:
        import importlib.util, sys, liquid_tf
        from liquid_tf.cli import main
        main._main(main._parse(["liquid-tf", "inspect", "{numbered}"]))
        list(liquid_tf.Loader("{numbered}"))
        assert not {{"tensorflow", "keras", "torch", "jax"}} & set(sys.modules)
        assert importlib.util.find_spec("tensorflow")
        import tensorflow as tf
        graph = tf.compat.v1.GraphDef()
        graph.node.add(name="in", op="Placeholder").attr["dtype"].type = tf.uint8.as_datatype_enum
        graph.node.add(name="out", op="LiquidHold", input=["in"])
        with tf.Graph().as_default():
            print(tf.graph_util.import_graph_def(graph, return_elements=["out"])[0].type)
    """
    assert run("-c", program).endswith("LiquidHold\n")


def test_an_action_runs_once_and_at_once_if_the_package_is_there(tmp_path, monkeypatch):
    (tmp_path / "late.py").write_text("ready = True")
    monkeypatch.syspath_prepend(tmp_path)
    seen, finders = [], list(sys.meta_path)
    for _ in range(2):
        when_imported("late", lambda: seen.append(sys.modules["late"].ready))
    assert not seen
    __import__("late")
    assert seen == [True] * 2 and sys.meta_path == finders
    when_imported("late", lambda: seen.append(sys.modules.pop("late").ready))
    assert seen == [True] * 3


def test_type_checkers_and_dir_see_every_public_name():
    tree = ast.parse(Path(liquid_tf.__file__).read_text())
    typed = next(node for node in tree.body if isinstance(node, ast.If)).body
    homes = {each.names[0].asname: each.module.removeprefix("liquid_tf.") for each in typed}
    assert set(homes) <= set(dir(liquid_tf))
    assert homes.pop("augment") == "liquid_tf" and homes == liquid_tf._HOMES  # That is a module.
    with pytest.raises(AttributeError, match="no attribute 'datasets'"):
        _ = liquid_tf.datasets
