"""Making a model smaller: pruning and quantization, decided on the neutral view."""
