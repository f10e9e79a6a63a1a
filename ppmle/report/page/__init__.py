"""The blocks of a page, and their rendering as HTML or text."""
