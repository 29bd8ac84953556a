"""Decodes each kind of file. The public way in is `scopewise_media.recording`."""
