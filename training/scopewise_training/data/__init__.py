"""Labelled cases, and the readers from which each task builds them."""
