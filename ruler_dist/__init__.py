"""Find and repair individual discrimination in neural networks.

The supported interface is the ``ruler-dist`` command and the files that it writes. The modules
below this one are internal.
"""

__version__ = "0.1.0"
__all__ = ["__version__"]
