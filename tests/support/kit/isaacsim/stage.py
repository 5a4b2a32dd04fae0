"""A USD stage that is only a tree of names, which Isaac Lab's own queries can search."""

import inspect
import math
import sys
from pathlib import PurePosixPath
from types import SimpleNamespace

from isaacsim.modules import Anything


class Prim:
    def __init__(self, path):
        self.path, self.children, self.asset = path, {}, None

    def GetName(self):
        return self.path.rpartition("/")[2]

    def GetPath(self):
        return SimpleNamespace(pathString=self.path)

    def GetChildren(self, predicate=None):
        return list(self.children.values())

    def HasAPI(self, schema):
        return self.asset is not None or schema is not sys.modules["pxr"].UsdPhysics.ArticulationRootAPI

    def IsValid(self):
        return True

    def walk(self):
        for child in self.children.values():
            yield child
            yield from child.walk()

    GetAllChildren, GetFilteredChildren, GetPrimPath = GetChildren, GetChildren, GetPath


class Stage:
    def __init__(self):
        self.clear()

    def clear(self):
        self.root = Prim("")

    def DefinePrim(self, path, kind=""):
        prim = self.root
        for name in path.split("/")[1:]:
            prim = prim.children.setdefault(name, Prim(f"{prim.path}/{name}"))
        return prim

    def GetPseudoRoot(self):
        return self.root

    def Traverse(self):
        return self.root.walk()

    def GetRootLayer(self):
        return SimpleNamespace(identifier="stage.usd")

    def GetUsedLayers(self):
        return []

    GetPrimAtPath = DefinePrim


current = Stage()


class GridCloner(Anything):
    def __init__(self, spacing=0.0, stage=None, **keywords):
        super().__init__(**keywords)
        self.spacing = spacing

    def generate_paths(self, root, count):
        return [f"{root}_{index}" for index in range(count)]

    def clone(self, source_prim_path, prim_paths, **options):
        for prim in list(current.DefinePrim(source_prim_path).walk()):
            for path in prim_paths:
                current.DefinePrim(prim.path.replace(source_prim_path, path)).asset = prim.asset
        side = math.ceil(math.sqrt(len(prim_paths)))
        return [(self.spacing * (index // side), self.spacing * (index % side), 0) for index in range(len(prim_paths))]


def spawn(path, config):
    """A file of a robot that `physics` knows gives an articulation with its links, and anything else an empty prim."""
    from isaacsim.physics import ROBOTS

    prim = current.DefinePrim(path.replace("env_.*", "env_0"))
    prim.asset = ROBOTS.get(PurePosixPath(getattr(config, "usd_path", "")).name)
    for link in prim.asset.links if prim.asset else ():
        current.DefinePrim(f"{prim.path}/{link}")
    return Anything()


def replace_spawners():
    """The only parts of Isaac Lab that do not run: those that write USD.

    Configs already hold these functions, so their bodies are replaced and their names stay.
    """
    from isaaclab import markers, sim, terrains

    def body(prim_path, cfg, *arguments, **keywords):
        return __import__("isaacsim.stage").stage.spawn(prim_path, cfg)

    for spawner in (sim.spawn_from_usd, sim.spawn_ground_plane, sim.spawn_light):
        inspect.unwrap(spawner).__code__ = body.__code__
    for method in ("__init__", "set_visibility", "visualize"):
        setattr(markers.VisualizationMarkers, method, lambda *arguments, **keywords: None)
    terrains.TerrainImporter.import_mesh = lambda *arguments: None
    if views := sys.modules.get("isaaclab.sim.views"):
        views.XformPrimView.__init__ = lambda *arguments, **keywords: None
