"""Parts of a density's graph in forms that keep more digits, or take less work."""
