"""Readers of the folders, recordings and label files that datasets are made of."""
