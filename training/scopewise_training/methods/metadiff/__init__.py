"""Trains MetaDiff. `trainer` holds its two stages, and the meta step of Algorithm 1."""
