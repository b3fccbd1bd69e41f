import jax
import numpy as np
import pytest

from jaxgfa import Diffusion, diffuse
from tests.diffusion.oracles import axial_matrix
from tests.helpers import blocks, close


def charbonnier(slope):
    return 1 / np.sqrt(1 + (slope / 0.05) ** 2)


@pytest.mark.parametrize(
    ("shape", "step"), [((12,), 1.5), ((12,), 5000.0), ((5, 6), 3.0), ((5, 2, 6), 2.0)]
)
def test_crank_nicolson_equals_a_dense_solve(shape, step):
    image, spacing = blocks(*shape).astype(float), (1.0, 2.0, 0.7)[: len(shape)]
    half, one = step / 2 * axial_matrix(image, charbonnier, spacing), np.eye(image.size)
    expected = np.linalg.solve(one - half, (one + half) @ image.ravel()).reshape(shape)
    process = Diffusion("charbonnier", 0.05, scheme="crank-nicolson")
    with jax.enable_x64():
        close(diffuse(image, process, step, steps=1, spacing=spacing), expected, 1e-10)


def test_aos_is_the_mean_of_implicit_steps_along_each_axis():
    image = blocks(5, 6).astype(float)
    matrices = (axial_matrix(image, charbonnier, h) for h in ((1, np.inf), (np.inf, 1)))
    expected = sum(np.linalg.solve(np.eye(30) - 2 * 4 * m, image.ravel()) for m in matrices) / 2
    result = diffuse(image, Diffusion("charbonnier", 0.05, scheme="aos"), 4.0, steps=1)
    close(result, expected.reshape(5, 6))


def test_long_steps_ring_and_the_default_does_not():
    impulse, heat = np.eye(1, 21, 10)[0], Diffusion("linear", 1, scheme="crank-nicolson")
    assert diffuse(impulse, heat, 20.0, steps=1).min() < -0.1
    assert diffuse(impulse, heat, 20.0).min() >= 0


def test_an_iteration_that_has_not_converged_says_so():
    with pytest.warns(RuntimeWarning, match="not converged"):
        diffuse(blocks(40, 40), Diffusion("linear", 1, scheme="crank-nicolson"), 1e6, steps=1)
