"""The model and the search, on made-up tables whose answers can be worked out by hand."""

import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from liquid_tf.base.units import as_bytes
from liquid_tf.images.formats import RAW, Encodings
from liquid_tf.images.pixels import Decoded
from liquid_tf.planning.conditions import Conditions, Timings, typical_seconds
from liquid_tf.planning.model import Model
from liquid_tf.planning.result import Profile
from liquid_tf.planning.sample import Images, Sample, take_sample
from liquid_tf.planning.search import best_plan, rule_at
from liquid_tf.storage.records import Record
from liquid_tf.storage.schema import Schema
from liquid_tf.writing.mix import assign_format

NONE = np.nan
PHOTO = (100e3, NONE, NONE, 280e3, 300e3, 600e3)  # As JPEG, PNG, dct, dense, packed and raw.


def sample_of(sizes):
    sizes, count = np.array(sizes, float), len(sizes)
    return Sample(count, sizes[:, -1], sizes, np.zeros(count), np.full(count, 1 / count), 0)


def photos(count, seed=0):
    random = np.random.RandomState(seed)
    pixels, detail = random.uniform(2e5, 9e5, count), random.uniform(0.3, 0.6, count)
    jpeg = pixels * detail * random.uniform(0.15, 0.6, count)
    packed = pixels * detail
    return sample_of(np.c_[jpeg, jpeg * NONE, jpeg * NONE, 0.92 * packed, packed, pixels])


def costing(sample, **milliseconds):
    """Costs by decoder, such that the first image takes these times."""
    typical = typical_seconds(sample.pixels, sample.sizes)[0]
    columns = {"jpeg": 0, "dct": 2, "dense": 3, "packed": 4, "raw": 5}
    return {name: 1e-3 * time / typical[columns[name]] for name, time in milliseconds.items()}


def chosen(model):
    return rule_at(*best_plan(model)).pick(model.sample.pixels, model.sample.sizes)


@pytest.mark.parametrize(
    ("figures", "mix", "rate", "binds"),
    [
        ({}, "source", 4 / 2e-3, "CPU"),
        ({}, "packed", 300e6 / 300e3, "storage"),
        ({"storage_rate": 1e9}, "source:0.5,packed:0.5", 4 / 1.1e-3, "CPU"),
        ({}, "source:0.5,packed:0.5", 300e6 / 200e3, "storage"),
        ({"cache_bytes": 200e3}, "packed", 300e6 / 100e3, "storage"),
        ({"cache_bytes": 300e3}, "packed", 4 / 0.2e-3, "CPU"),
        ({"page_cache_bytes": 299e3}, "packed", 300e6 / 300e3, "storage"),
        ({"page_cache_bytes": 300e3}, "packed", 4 / 0.2e-3, "CPU"),
        ({"request_cpu": 3e-3, "byte_cpu": 1e-8}, "source", 1 / (4e-3 + 2e-3 / 4), "client"),
        ({"request_cpu": 3e-3, "cores": 0.5}, "source", 0.5 / 5e-3, "CPU"),
        ({"storage_latency": 0.1}, "source", 32 / 0.1, "latency"),
    ],
)
def test_the_lowest_ceiling_is_the_bottleneck(figures, mix, rate, binds):
    sample = sample_of([PHOTO])
    timings = Timings(cpu=costing(sample, jpeg=2, packed=0.2))
    machine = Conditions(cores=4, storage_rate=300e6, timings=timings).with_figures(**figures)
    prediction = Profile(Model(sample, machine)).predict(mix)
    assert (prediction.rate, prediction.binds) == (pytest.approx(rate), (binds,))


@pytest.mark.parametrize(
    ("gpu_ms", "pcie_rate", "rate", "binds"),
    [
        (0.01, None, 1 / 0.2e-3, {"CPU"}),  # The GPU takes all, and the host only reads.
        (1.2, None, 1 / 0.6e-3, {"CPU", "GPU"}),  # Each takes half.
        (0.01, 150e6, 1000, {"CPU", "PCIe"}),  # Finished crops are the cheaper to send.
    ],
)
def test_work_goes_to_the_gpu_as_far_as_it_helps(gpu_ms, pcie_rate, rate, binds):
    sample = sample_of([PHOTO])
    cpu, movable, gpu = (costing(sample, packed=ms) for ms in (1, 0.8, gpu_ms))
    timings = Timings(cpu=cpu, movable=movable, gpu=gpu, finished_bytes=150e3)
    machine = Conditions(cores=1, gpus=1, pcie_rate=pcie_rate, timings=timings)
    prediction = Profile(Model(sample, machine)).predict("packed")
    assert prediction.rate == pytest.approx(rate)
    assert set(prediction.binds) == binds


@pytest.mark.parametrize("storage_rate", [30e6, 100e6, 200e6, 500e6, 5e9])
@pytest.mark.parametrize("read_share", [1, 0.6])
def test_the_plan_is_close_to_a_linear_programs_optimum(storage_rate, read_share):
    from scipy.optimize import linprog

    sample, forms = photos(200), [0, 3, 4, 5]
    machine = Conditions(cores=2, storage_rate=storage_rate, timings=Timings(read_share=read_share))
    cpu = typical_seconds(sample.pixels, sample.sizes)[:, forms] / 2
    storage = sample.sizes[:, forms] * [1, read_share, read_share, read_share] / storage_rate
    # The unknowns are each image's part in each form, and then the time of an epoch.
    least = linprog(
        np.r_[np.zeros(cpu.size), 1],
        [np.r_[each.ravel(), -1] for each in (cpu, storage)],
        [0, 0],
        np.c_[np.kron(np.eye(200), np.ones(4)), np.zeros(200)],
        np.ones(200),
    ).fun
    picks = np.arange(200), np.searchsorted(forms, chosen(Model(sample, machine)))
    assert least <= 1.000001 * max(cpu[picks].sum(), storage[picks].sum()) <= least / 0.965


def test_a_jpeg_that_dct_cannot_hold_is_predicted_to_stay_a_file():
    held, png = (100e3, NONE, 115e3, *PHOTO[3:]), (NONE, 310e3, *PHOTO[2:])
    prediction = Profile(Model(sample_of([held, held, PHOTO, png]), Conditions())).predict("dct")
    assert prediction.mix == {"dct": 0.5, "source": 0.25, "dense": 0.25}


def test_choosing_by_image_beats_every_share():
    profile = Profile(Model(photos(200), Conditions(cores=2, storage_rate=200e6)))
    dealt = [
        profile.predict({"source": 1 - share, name: share}).rate
        for name, share in itertools.product(("dense", "packed"), np.linspace(0, 1, 41))
    ]
    assert profile.predict().rate > 1.05 * max(dealt)


def test_the_images_that_gain_most_for_a_byte_go_first():
    fine, coarse = (250e3, *PHOTO[1:]), (30e3, *PHOTO[1:])
    model = Model(sample_of([coarse, fine] * 2), Conditions(cores=1, disk_budget=680e3))
    assert (chosen(model) == 0).tolist() == [True, False, True, False]


@given(
    st.lists(st.tuples(*[st.integers(100, 10**6)] * 4), min_size=1, max_size=6),
    st.sampled_from([1e6, 1e8, 1e10]),
    st.sampled_from([0.1, 1.0]),
    st.sampled_from([0.01, 1.0]),
)
def test_no_image_gets_a_form_that_is_larger_and_slower(rows, storage_rate, read_share, png_cost):
    sample = sample_of([(NONE, png, NONE, *ours) for png, *ours in rows])
    timings = Timings(cpu={"png": png_cost}, read_share=read_share)
    model = Model(sample, Conditions(cores=2, storage_rate=storage_rate, timings=timings))
    seconds = typical_seconds(sample.pixels, sample.sizes) * [1, png_cost, 1, 1, 1, 1]
    for own, sizes, times in zip(chosen(model), sample.sizes, seconds, strict=True):
        assert not ((sizes < sizes[own]) & (times < times[own])).any()
    assert model.predict(model.total(chosen(model))).bytes == Profile(model).predict().bytes


def test_a_slow_model_gets_the_smallest_plan_that_feeds_it():
    def best(model_rate):
        return Profile(Model(photos(200), Conditions(cores=2, model_rate=model_rate))).predict()

    assert best(100).mix == {"source": 1}
    assert 3000 <= best(3000).rate < 3100
    assert best(100).bytes < best(3000).bytes < best(None).bytes


def test_of_two_plans_as_fast_the_smaller_wins():
    sample = sample_of([PHOTO])
    for raw_ms, expected in ((0.99, "packed"), (0.9, "raw")):
        timings = Timings(cpu=costing(sample, jpeg=9, dense=2, packed=1, raw=raw_ms))
        assert Profile(Model(sample, Conditions(timings=timings))).predict().mix == {expected: 1}


def test_a_smaller_plan_that_is_no_faster_leaves_the_cpu_some_slack():
    # A crop of dct reads a little less than the file, which is the smaller on disk.
    sample = sample_of([(100e3, NONE, 112e3 + more, *PHOTO[3:]) for more in range(100)])
    timings = Timings(cpu=costing(sample, jpeg=4, dct=0.3), read_share=0.88)
    plan = Profile(Model(sample, Conditions(cores=1, storage_rate=1e8, timings=timings))).predict()
    assert plan.binds == ("storage",)
    assert 0.75 < plan.rate * plan.cpu_seconds < 0.82


def test_a_small_sample_predicts_the_size_of_very_unequal_images():
    random = np.random.RandomState(0)
    sides = np.ceil(random.lognormal(5, 0.8, 5000)).astype(int)
    files = sides**2 * random.uniform(0.05, 1, 5000)

    def read(number):
        pixels = np.broadcast_to(np.uint8(0), (sides[number], sides[number], 3))
        file = b"\xff\xd8\xff" + bytes(int(files[number]))
        record = Record(0, 1, 1, 0, 1, RAW, 1, {"name": b"", "image": b""})
        return record, Encodings(file, Decoded(pixels, loads_as_is=True))

    sample = take_sample(Images(Schema(3, "uint8"), 5000, np.c_[sides, sides, files], read), 32)
    assert len(sample.pixels) <= 32
    assert sample.weights @ sample.sizes[:, 0] == pytest.approx(files.mean(), rel=0.02)


@given(st.lists(st.integers(0, 9), min_size=4, max_size=4).filter(any), st.integers(0, 10**9))
def test_every_stretch_of_positions_holds_the_whole_mix(parts, first):
    shares = dict(zip("abcd", np.divide(parts, sum(parts)), strict=True))
    dealt = [assign_format(shares, position) for position in range(first, first + 100)]
    assert all(abs(dealt.count(name) - 100 * share) <= 3 for name, share in shares.items())


@pytest.mark.parametrize("typed", [2e8, "2e8", "200MB", " 200 mb/s", "0.2G", "200 MB/s", ".2GB"])
def test_bytes_read_the_same_however_they_are_typed(typed):
    assert as_bytes("rate", typed) == 2e8
    assert as_bytes("rate", "1.5GiB") == 1.5 * 2**30


@pytest.mark.parametrize("typed", ["10Gb/s", "100Mbps", "1 gbit", "1,5GB", "", "-1", 0, NONE, True])
def test_unclear_bytes_are_refused(typed):
    with pytest.raises(ValueError, match="rate must be"):
        as_bytes("rate", typed)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_saved_profile_may_be_edited(tmp_path, encoding):
    file, saved = tmp_path / "profile.json", Conditions(4, timings=Timings(cpu={"jpeg": 2}))
    saved.save(file)
    edited = file.read_text().replace('"storage_rate": null', '"storage_rate": "1GB"')
    file.write_text(edited, encoding, newline="\r\n")
    assert Conditions.load(file) == Conditions(4, storage_rate=1e9, timings=saved.timings)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"cores": -1}, "cores must be"),
        ({"cores": None}, "cores must be"),
        ({"corse": 8}, "corse"),
        ({"gpus": 2}, "no GPU was measured"),
        ({"timings": {"cpu": {"jpg": 1}}}, "'jpg'"),
        ({"profile_version": 2}, "version is 2"),
    ],
)
def test_a_wrong_profile_is_refused_by_name(tmp_path, change, cause):
    file = tmp_path / "profile.json"
    Conditions(4).save(file)
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(ValueError, match=rf"profile\.json is not a valid profile.*{cause}"):
        Conditions.load(file)
