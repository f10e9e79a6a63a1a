"""The only code that reads PyMC graphs."""
