"""Bambi's formula models, declared again in PyMC as ppmle needs them."""
