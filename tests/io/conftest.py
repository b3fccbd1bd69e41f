import numpy as np
import pytest

from jaxgfa import io


@pytest.fixture
def noise():
    """Make seeded arrays that span their type."""
    rng = np.random.default_rng(0)

    def make(shape, dtype="uint8"):
        if np.dtype(dtype).kind == "f":
            return rng.normal(0, 100, shape).astype(dtype)
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)

    return make


@pytest.fixture
def rewrite(tmp_path):
    """Read a file and write its like, unchanged; give the new file's path."""

    def run(source, suffix=None, *, axes=None, **options):
        picture = io.read(source, axes=axes)
        target = tmp_path / f"out{suffix or io.suffix_of(source)}"
        io.write(target, picture.data, like=picture, **options)
        return target

    return run
