"""Processes, files and progress: what keeps a fault from costing the user anything."""
