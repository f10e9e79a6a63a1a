"""Settings for the whole suite."""

import gc

gc.set_threshold(50_000)  # imports make millions of lasting objects
