"""An exam's result for people and for other systems. Nothing here knows HTTP or storage."""
