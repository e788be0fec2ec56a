"""Reading, patching, running and writing each native format."""
