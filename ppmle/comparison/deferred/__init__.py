"""What only a page or a saved file shows, which is computed at the first save."""
