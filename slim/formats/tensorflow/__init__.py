"""Frozen graphs, SavedModels and Keras files, run in TensorFlow."""
