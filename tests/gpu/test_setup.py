"""What leads up to the GPU path and what reports on it: kernels, self-test, figures and trace."""

import json
from collections import Counter

import pytest
import tensorflow as tf
from support import batches, capture, totals

import liquid_tf
from liquid_tf.loading import kernels, selftest
from liquid_tf.tfdata import devices
from liquid_tf.tfdata.figures import StepClock, read_figures


def test_without_nvrtc_auto_says_so_once_and_gpu_is_an_error(
    numbered, new_process, monkeypatch, notices
):
    monkeypatch.setattr(kernels, "driver_cuda", lambda: 11080)
    assert len(list(liquid_tf.dataset(numbered))) == len(list(liquid_tf.dataset(numbered))) == 2
    assert ["pip install nvidia-cuda-nvrtc-cu12" in text for text in notices()] == [True]
    with pytest.raises(ValueError, match=r"cannot decode on /device:GPU:0\. NVRTC"):
        liquid_tf.dataset(numbered, device="gpu")


def test_kernels_are_compiled_once_and_again_if_their_copy_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    images = iter([b"first", b"second"])
    monkeypatch.setattr(kernels, "compile_for", lambda _: next(images))
    assert kernels.compiled(90) == kernels.compiled(90) == b"first"
    (copy,) = tmp_path.glob("*/*")
    copy.write_bytes(copy.read_bytes()[:-1])
    assert kernels.compiled(90) == b"second"
    with pytest.raises(kernels.CompileError, match="sm_75 or later, not sm_70"):
        kernels.compiled(70)


def test_auto_takes_the_gpu_only_after_a_proof_and_remembers_it_by_driver(
    new_process, monkeypatch, tmp_path
):
    verdicts = [("wrong pixels", True), ("no room", False), (None, True)]
    monkeypatch.setattr(selftest, "run_proof", lambda proof: verdicts.pop(0))
    monkeypatch.setattr(kernels, "compiled", lambda _: b"")
    monkeypatch.setattr(selftest.native.functions, "liquid_add_kernels", lambda *_: None)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def choose(driver):
        new_process()
        monkeypatch.setattr(selftest, "_driver_version", lambda: driver)
        return devices.choose_gpu("auto"), len(verdicts)

    assert choose("1") == choose("1") == (None, 2)
    assert choose("2") == (None, 1)  # Undecided, so it is tried again.
    assert choose("2") == choose("2") == (0, 0)


def test_the_proof_has_passed():
    assert selftest.failure(devices.proof()) is None


def test_numpy_batches_are_decoded_on_the_cpu(numbered, notices):
    dataset = liquid_tf.dataset(numbered, seed=0)
    assert len(list(dataset.as_numpy_iterator())) == len(batches(numbered))
    assert totals(dataset).images_for_gpus == 0 and not notices()


def test_the_figures_and_the_trace_show_the_gpus_part(mixed, tmp_path):
    dataset = liquid_tf.dataset(mixed, image_size=16, batch_size=8)
    counts = Counter(event["name"] for event in capture(tmp_path, dataset))
    assert counts["liquid copy to device"] == 3 and counts["liquid decode on GPU"] >= 3
    figures = read_figures(StepClock(None, 0), [dataset])
    assert 0 < figures.device_images < figures.shared_images and figures.device_seconds > 0


def test_a_profile_measures_the_gpu(numbered, tmp_path, monkeypatch):
    # It reads a byte back with one of TensorFlow's kernels, which does nothing here.
    monkeypatch.setattr("liquid_tf.planning.measure.pcie_rate", lambda device: 1e10)
    liquid_tf.profile(numbered, device="gpu", seconds=0.05).save(tmp_path / "profile.json")
    saved = json.loads((tmp_path / "profile.json").read_text())
    assert saved["gpus"] == len(tf.config.list_logical_devices("GPU")) == 2
    for costs in (saved["timings"]["gpu"], saved["timings"]["movable"]):
        assert set(costs) == {"dense", "packed", "raw"} and min(costs.values()) > 0
