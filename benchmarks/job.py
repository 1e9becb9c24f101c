"""What every loader in the comparison is given and must give. It needs only NumPy."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

CROP, RESIZED = 512, 224
BATCH_SIZES = {"frames": 4, "crops": 4, "imagenet": 64}
_MOST_CHECKED = 8  # Batches, among which there must be both a flipped crop and a plain one.


@dataclass(frozen=True)
class Job:
    workload: str
    image_folder: Path
    mask_folder: Path | None
    files: list[list[Path]]  # The images and then, in step with them, any masks.
    arrays: list[list[Path]]  # The same as .npy files, [height, width, channels].
    own_batch_size: int | None = field(default=None, kw_only=True)  # In place of the workload's.
    flips: bool = field(default=False, kw_only=True)  # Crops are mirrored at random.

    def __len__(self) -> int:
        return len(self.files[0])

    @property
    def images(self) -> list[Path]:
        return self.files[0]

    @property
    def batch_size(self) -> int:
        return self.own_batch_size or BATCH_SIZES[self.workload]

    def __getitem__(self, number: int) -> tuple[np.ndarray, ...]:
        return tuple(np.load(column[number]) for column in self.arrays)


class Loading(NamedTuple):
    batches: Iterator[Sequence[Any]]  # Endless. Each starts with its images, and then any masks.
    bytes: int  # Of the dataset, as this loader stores it.
    version: str
    tolerance: float = 0  # The mean error of a sample, where the stored images are lossy.


def size_of(*columns: Sequence[Path]) -> int:
    return sum(file.stat().st_size for column in columns for file in column)


def _windows(crop: np.ndarray, image: np.ndarray) -> Iterator[tuple[slice, slice]]:
    """The places in `image` whose top row is that of `crop`."""
    whole, row, at = image.tobytes(), crop[0].tobytes(), -1
    while (at := whole.find(row, at + 1)) >= 0:
        top, left = divmod(at // image.shape[2], image.shape[1])
        yield slice(top, top + CROP), slice(left, left + CROP)


def _is_from(job: Job, got: list[np.ndarray], whole: Sequence[np.ndarray], error: float) -> bool:
    if job.workload == "crops":
        return any(
            all(np.array_equal(part, full[window]) for part, full in zip(got, whole, strict=True))
            for window in _windows(got[0], whole[0])
        )
    if error:
        close = np.abs(got[0].astype(np.int16) - whole[0]).mean() <= error
        return close and all(map(np.array_equal, got[1:], whole[1:]))
    return all(map(np.array_equal, got, whole))


def _checked_batch(job: Job, loading: Loading) -> list[np.ndarray]:
    batch = [np.array(part) for part in next(loading.batches)[: len(job.files)]]
    side = {"crops": CROP, "imagenet": RESIZED}.get(job.workload)
    size = (side, side) if side else job[0][0].shape[:2]
    expected = [(job.batch_size, *size, channels) for channels in (3, 1)[: len(job.files)]]
    np.testing.assert_equal([part.shape for part in batch], expected)
    assert len({image.tobytes() for image in batch[0]}) > job.batch_size // 4, "Images repeat."
    return batch


def _unfound(job: Job, examples: list[list[np.ndarray]], error: float) -> list[list[np.ndarray]]:
    for number in range(len(job)):
        if examples:
            whole = job[number]
            examples = [got for got in examples if not _is_from(job, got, whole, error)]
    return examples


def check(job: Job, loading: Loading) -> None:
    """Finds each example of a batch among the files. A resized crop shows only its shape."""
    has_plain = has_flipped = False
    for _ in range(_MOST_CHECKED):
        batch = _checked_batch(job, loading)
        if job.workload == "imagenet":
            return
        rest = _unfound(job, list(map(list, zip(*batch, strict=True))), loading.tolerance)
        if job.flips:
            has_plain, has_flipped = (
                has_plain or len(rest) < job.batch_size,
                has_flipped or bool(rest),
            )
            rest = _unfound(job, [[part[:, ::-1] for part in got] for got in rest], 0)
        assert not rest, f"{len(rest)} examples of a batch match none of the files."
        if not job.flips or (has_plain and has_flipped):
            return
    raise AssertionError("Either all crops are flipped, or none is.")
