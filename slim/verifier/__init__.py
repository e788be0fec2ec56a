"""What a model does when it runs: accuracy, latency and memory."""
