"""Decodes each kind of file. The public way in is `scopewise_media.recording`."""

import logging

# At the level DEBUG, these announce themselves as soon as pydicom is imported.
logging.getLogger("pylibjpeg").setLevel(logging.INFO)
logging.getLogger("openjpeg").setLevel(logging.INFO)
