class ImageError(Exception):
    """The image cannot be used. The message says why, and what to do."""


class ImageMissingError(ImageError):
    """This machine cannot read the image's archive. Another machine may be able to."""


class RegistryDownError(ImageError):
    """The registry cannot be reached or is failing, which is no fault of the job."""
