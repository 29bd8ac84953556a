"""Reads recordings as upright, timed, cropped frames, and draws phantoms and results.

`recording` opens files, `fov` crops to the scope's field of view, and `quality` finds the frames
that can't be assessed. `tasks` holds each task's phantom, and its crop if it is not a scope's.
"""
