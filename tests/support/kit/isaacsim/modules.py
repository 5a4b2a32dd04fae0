"""Packages in which every module exists, and every name that has not been set is a mock."""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from unittest.mock import MagicMock

UNUSED_LIBRARIES = ("cv2", "dex_retargeting", "h5py", "hid", "numba", "pink", "pinocchio", "sklearn", "torchvision")
"""Isaac Lab imports these for teleoperation, recorded data sets and camera tasks."""


class Anything(MagicMock):
    """A mock that can stand in a type annotation, and that keeps no list of its calls."""

    __name__, __module__ = "Anything", "pxr"

    def _increment_mock_call(self, *arguments, **keywords):
        pass


class Module(ModuleType):
    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        setattr(self, name, Anything(name=name))
        return getattr(self, name)


class Finder:
    def __init__(self, packages):
        self.packages = packages

    def find_spec(self, name, path=None, target=None):
        return ModuleSpec(name, self, is_package=True) if name.partition(".")[0] in self.packages else None

    def create_module(self, spec):
        return Module(spec.name)

    def exec_module(self, module):
        pass


def provide(*packages):
    sys.meta_path.append(Finder(packages))
