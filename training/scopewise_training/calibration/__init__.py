"""Fits a model's probabilities, thresholds and familiar pictures on patients it has not seen."""
