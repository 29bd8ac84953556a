"""Answers live streams frame by frame. `recovery` says how they survive a crash."""
