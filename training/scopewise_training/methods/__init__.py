"""The training procedures of the two papers."""
