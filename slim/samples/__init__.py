"""From users' data to input batches."""
