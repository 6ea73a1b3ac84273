"""Whose fault it is when an image cannot be had."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from gangline.executor.errors import TaskError
from gangline.executor.images.cache import FOLDER_VARIABLE, ImageCache
from gangline.images.errors import ImageError, ImageMissingError, RegistryDownError


@contextmanager
def blamed(cache: ImageCache) -> Iterator[None]:
    """Turn the errors of a pull into TaskErrors."""
    try:
        yield
    except RegistryDownError as error:
        raise TaskError("cluster", str(error)) from error
    except ImageError as error:
        only_here = isinstance(error, ImageMissingError)
        raise TaskError("job", str(error), same_everywhere=not only_here) from error
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise disk_full(cache) from error
        raise TaskError("cluster", f"the image cache cannot be used: {error}") from error


def disk_full(cache: ImageCache) -> TaskError:
    return TaskError(
        "cluster",
        f"the disk of the image cache is full; free some of {cache.folder.parent}, "
        f"or set {FOLDER_VARIABLE} to a larger one",
    )
