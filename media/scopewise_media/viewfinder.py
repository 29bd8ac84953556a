"""This is the released import path of `scopewise_media.fov`."""

from scopewise_media.fov import FovCropper


class Viewfinder(FovCropper):
    """This is `FovCropper`, with the released name of its `crop` method."""

    look = FovCropper.crop
