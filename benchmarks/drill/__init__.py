"""Runs the fault drill. Each part returns its figures, and under `faults` what did not hold."""
