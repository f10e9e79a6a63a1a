"""A fit's tables and figures."""
