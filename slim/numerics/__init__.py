"""Quantization arithmetic: arrays in, arrays out."""
