"""Learn which devices a child process opens, since the stand-in OpenCL driver runs no kernels."""

_SITECUSTOMIZE = """
import pyopencl
real = pyopencl.Context
def logged(devices):
    with open({log!r}, "a") as log:
        print(devices[0].name, file=log)
    return real(devices)
pyopencl.Context = logged
"""


def log_contexts(folder):
    """With `folder` on PYTHONPATH, the returned file gets a device's name for each context."""
    log = folder / "contexts"
    log.touch()
    (folder / "sitecustomize.py").write_text(_SITECUSTOMIZE.format(log=str(log)))
    return log
