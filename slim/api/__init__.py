"""The verbs, one per module. Each returns a frozen record."""
