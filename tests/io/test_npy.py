import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxgfa import io


@pytest.mark.parametrize("axes", ["X", "YX", "ZYX"])
def test_an_array_is_mapped_as_it_is(tmp_path, noise, axes):
    data = np.asfortranarray(noise(range(5, 5 + len(axes)), "f8"))
    np.save(tmp_path / "a.npy", data)
    picture = io.read(tmp_path / "a.npy")
    assert isinstance(picture.data, np.memmap)
    assert (picture.axes, picture.channel_axis, picture.spacing) == (axes, None, None)
    assert_array_equal(picture.data, data)


@pytest.mark.parametrize(
    ("shape", "axes"), [((8, 8, 3), "YXS"), ((4, 8, 8), "ZYX"), ((2,) * 4, "TZYX")]
)
def test_an_ambiguous_shape_asks_for_axes(tmp_path, noise, rewrite, shape, axes):
    data = noise(shape)
    np.save(tmp_path / "a.npy", data)
    with pytest.raises(io.FileError, match="give axes"):
        io.read(tmp_path / "a.npy")
    assert io.read(tmp_path / "a.npy", axes=axes).axes == axes
    assert_array_equal(np.load(rewrite(tmp_path / "a.npy", axes=axes)), data)


@pytest.mark.parametrize("data", [[{}], ["a"], [1j], [True], np.zeros((0, 2)), 1.0])
def test_what_is_not_an_array_of_real_numbers_is_refused(tmp_path, data):
    np.save(tmp_path / "a.npy", data)
    with pytest.raises(io.FileError, match=r"a\.npy"):
        io.read(tmp_path / "a.npy")
