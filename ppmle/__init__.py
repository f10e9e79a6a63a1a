"""Maximum likelihood for PyMC models, lined up against the posterior and shrinkage."""

import lazy_loader

# __init__.pyi lists the public names. Each is loaded on first use, as in Scientific Python's
# SPEC 1, because PyMC, JAX and ArviZ take seconds to import.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
