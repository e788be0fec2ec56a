"""The release gate: limits, baselines and verdicts."""
