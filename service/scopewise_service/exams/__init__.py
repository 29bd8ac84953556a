"""Takes exams from the upload to their one result. `recovery` says how they survive a crash."""
