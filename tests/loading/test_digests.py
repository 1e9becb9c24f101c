"""A seed's batches are the same in every release."""

import pytest
from digests import RECIPES, digest, load, pinned


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_seed_gives_the_pinned_batches(recipe, many):
    assert digest(load(recipe, many)) == pinned(recipe)
