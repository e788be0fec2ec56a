"""TFLite models, run in LiteRT or TFLite Micro."""
