"""Kernel selections for reduced runtimes, and audits of built binaries."""
