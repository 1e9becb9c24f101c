"""`Examples` in the hands of other libraries, where those are installed."""

import numpy as np
import pytest

from liquid_tf import Examples


@pytest.fixture
def examples(numbered):
    return Examples(numbered)[10:30]


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_it_is_a_dataset_for_pytorch(examples, start):
    data = pytest.importorskip("torch.utils.data")
    loader = data.DataLoader(examples, batch_size=20, num_workers=1, multiprocessing_context=start)
    (batch,) = loader
    assert batch["image"][:, 0, 0, 0].tolist() == batch["label"].tolist() == list(range(10, 30))


def test_it_is_a_source_for_grain(examples):
    grain = pytest.importorskip("grain")
    shuffled = grain.MapDataset.source(examples).shuffle(1).batch(20)
    (batch,) = shuffled.to_iter_dataset()
    assert sorted(batch["image"][:, 0, 0, 0]) == list(range(10, 30)) != batch["label"].tolist()


def test_its_arrays_suit_scikit_learn(examples):
    selection = pytest.importorskip("sklearn.model_selection")
    folds = selection.StratifiedKFold(2).split(examples.names, examples.labels % 2)
    held_out = [examples.select(indices).labels for _, indices in folds]
    assert sorted(np.concatenate(held_out)) == list(range(10, 30))


def test_its_arrays_suit_pandas(examples):
    table = pytest.importorskip("pandas").DataFrame(
        {"name": examples.names, "old": examples.labels}
    )
    assert examples.select(table.old < 12).labels.tolist() == [10, 11]
    assert examples.select(table.name[::-9]).labels.tolist() == [29, 20, 11]
    by_name = table.set_index("name").old[::-1] + 1
    assert examples.with_labels(by_name).labels.tolist() == list(range(11, 31))
    assert examples.with_labels(table.old + 1).labels.tolist() == list(range(11, 31))
