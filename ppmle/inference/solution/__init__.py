"""One density, maximised, and read on the declared scale."""
