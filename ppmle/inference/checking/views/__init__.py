"""The numbers behind each picture of the data beside the fit."""
