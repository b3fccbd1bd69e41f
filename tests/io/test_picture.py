import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxgfa.io import Picture


@pytest.mark.parametrize(
    ("axes", "split"),
    [
        ("X", (1, 1, 2)),
        ("YXS", (1, 1, 2, 3, 4)),
        ("SYX", (1, 1, 3, 4, 2)),
        ("TZCYX", (4, 2, 3, 5, 6)),
        ("XYZT", (1, 5, 2, 3, 4)),
        ("QTQYX", (1, 24, 5, 6)),
    ],
)
def test_split_sorts_the_axes_and_join_undoes_it(noise, axes, split):
    picture = Picture(noise(range(2, 2 + len(axes))), axes)
    assert picture.split().shape == split
    assert_array_equal(picture.join(picture.split()), picture.data)


def test_split_is_a_view_that_keeps_channels_and_time_points_apart(noise):
    data = noise((2, 3, 4, 5, 6))
    images = Picture(data, "TZCYX").split()
    assert_array_equal(images[3, 1], data[1, :, 3])
    assert np.shares_memory(images, data)


def test_the_mask_is_laid_out_as_the_split(noise):
    alpha = np.full((2, 5, 6), 9)
    picture = Picture(noise((2, 3, 5, 6)), "ISYX", alpha=alpha)
    assert picture.split_mask() is None
    alpha[1, 2, 3] = 0
    assert np.argwhere(~picture.split_mask()).tolist() == [[0, 1, 2, 3]]


def test_calibration_stays_with_a_renamed_axis(noise):
    picture = Picture(noise((2, 3, 4)), "XYZ", calibration={"X": 1, "Y": 2, "Z": 3})
    assert picture.with_axes("zyx").spacing == (1, 2, 3)
    assert picture.with_axes("XYT").spacing == (1, 2)
    assert picture.with_axes("XYT").with_axes("XYZ").spacing is None


@pytest.mark.parametrize("axes", ["YX", "YYX", "TCS", "Y1X", "ZYX"])
def test_wrong_axes_are_refused(noise, axes):
    with pytest.raises(ValueError, match=f"axes='{axes}'"):
        Picture(noise((5, 6, 3)), "YXS", alpha=noise((5, 6))).with_axes(axes)
