"""Clinicians' reviews of results, and the datasets that they make."""
