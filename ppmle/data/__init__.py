"""Read a data file into the table that a model receives."""

from ppmle.data.reader import DataWarning, read_table

__all__ = ["DataWarning", "read_table"]
