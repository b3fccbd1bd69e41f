"""Pictures and tables for the notebooks."""

import io

import matplotlib.pyplot as plt
import numpy as np
from IPython.display import Image, Markdown, display

plt.rcParams.update(
    {
        "axes.spines.right": False,
        "axes.spines.top": False,
        "axes.titlesize": 9,
        "figure.constrained_layout.use": True,
        "figure.figsize": (6, 2.8),
        "font.size": 9,
        "legend.frameon": False,
    }
)


def psnr(image, reference):
    """The peak signal-to-noise ratio in dB, for data in 0..1."""
    return -10 * np.log10(np.mean((np.asarray(image, float) - np.asarray(reference)) ** 2))


def show(*rows, size=1.8, limit=None):
    """Draw rows of pictures, each row a dict from title to picture.

    Values are shown in 0..1, and Boolean maps as black on white. With a `limit` they are signed:
    blue at -limit and red at +limit, where "own" takes each picture's largest value.
    """
    shape = len(rows), max(map(len, rows))
    inches = size * shape[1], (size + 0.2) * shape[0]
    figure, grid = plt.subplots(*shape, figsize=inches, squeeze=False)
    for axes, row in zip(grid, rows, strict=True):
        for ax in axes:
            ax.axis("off")
        for ax, (title, picture) in zip(axes, row.items(), strict=False):
            _draw(ax, np.asarray(picture), limit)
            ax.set_title(title)
    # Noisy pictures are several times smaller as JPEG, and the notebooks keep their outputs.
    buffer = io.BytesIO()
    figure.savefig(buffer, format="jpeg", dpi=100, pil_kwargs={"quality": 88})
    plt.close(figure)
    display(Image(buffer.getvalue(), format="jpeg"))


def table(header, rows):
    """Display a table, from the columns' names and a dict from each row's name to its cells."""
    lines = [header, ["---"] * len(header), *([name, *cells] for name, cells in rows.items())]
    display(Markdown("\n".join(f"| {' | '.join(line)} |" for line in lines)))


def _draw(ax, picture, limit):
    if limit is not None:
        limit = np.abs(picture).max() if limit == "own" else limit
        ax.imshow(picture, cmap="RdBu_r", vmin=-limit, vmax=limit)
    else:
        picture = 1.0 - picture if picture.dtype == bool else picture.clip(0, 1)
        ax.imshow(picture, cmap="gray", vmin=0, vmax=1)
