"""Trains MedVCR. `trainer` applies Eq. 12 and the rules, and `generation` trains the generator."""
