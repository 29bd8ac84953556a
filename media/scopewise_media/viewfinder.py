"""This is the released import path of `scopewise_media.fov`."""

from scopewise_media.fov import CropState, FovCropper


class Viewfinder(FovCropper):
    """This is `FovCropper`, with the released names of its `crop` and its `state`."""

    def __init__(self, framing: CropState | None = None) -> None:
        super().__init__(framing)

    look = FovCropper.crop

    @property
    def framing(self) -> CropState | None:
        return self.state

    @framing.setter
    def framing(self, state: CropState | None) -> None:
        self.state = state
