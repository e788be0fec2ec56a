"""What a model costs, worked out without running it."""
