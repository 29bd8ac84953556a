"""Checks of a cross-validation's models that `scopewise evaluate` does not make."""
