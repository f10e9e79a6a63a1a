"""Shrinkage estimators and their risk. Nothing here imports PyMC, and only `sure` imports JAX."""

import lazy_loader

# __init__.pyi lists the public names. Each is loaded on first use, so only a plot loads matplotlib.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
