import pytest

from liquid_tf.base import threads


@pytest.mark.parametrize(
    ("texts", "expected"),
    [(["250000 100000"], 3), (["max 100000"], 8), (["-1", "100000"], 8), (["50000", "100000"], 1)],
)
def test_a_containers_quota_limits_the_cores(tmp_path, monkeypatch, texts, expected):
    files = [tmp_path / str(number) for number in range(len(texts))]
    for file, text in zip(files, texts, strict=True):
        file.write_text(f"{text}\n")
    monkeypatch.setattr(threads, "_CPU_QUOTAS", [[tmp_path / "absent"], files])
    monkeypatch.setattr(threads.os, "sched_getaffinity", lambda _: set(range(8)))
    assert threads.cores() == expected
