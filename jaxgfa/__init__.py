"""Edge-preserving smoothing and denoising of signals, images and volumes on JAX.

The public names are listed in `__init__.pyi`. Each loads on first use, so that files can be read
and `--help` shown without JAX.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
