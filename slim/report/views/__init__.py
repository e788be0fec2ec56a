"""Each command's result as a `Document`."""
