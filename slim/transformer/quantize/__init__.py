"""Quantization: calibrate once, build a plan per recipe, and keep the best that the real runtime confirms."""
