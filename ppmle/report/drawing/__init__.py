"""What all figures share: theme, panels, fonts and SVG output."""
