"""Selects the kernels that each runtime needs for some models, and audits the binaries built from that."""
