"""Settings and pictures that all tests share."""

import numpy as np
import pytest
from hypothesis import settings

from jaxgfa.io import example_photo

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def photo():
    return example_photo()


@pytest.fixture(scope="session")
def grey(photo):
    return photo.mean(axis=-1)
