from bitdew.folders import Unruly

__all__ = ["Unruly"]
