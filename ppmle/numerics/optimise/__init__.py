"""Newton's method over a batch, and the diagnosis of a maximum that is not regular."""
