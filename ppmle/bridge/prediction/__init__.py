"""The fitted model on other data: what it says of each row, as a function of the parameters."""
