"""Scores with bootstrap intervals, and the reports that show them."""
