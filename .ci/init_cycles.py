"""Fails if a package's `__init__.py` is part of an import cycle.

import-linter's `acyclic_siblings` contract finds every other cycle. It compares only the children
of a package with each other, so it misses a module that imports the `__init__.py` that imports it.
"""

import sys
import tomllib
from pathlib import Path

import grimp

project = tomllib.loads(Path("pyproject.toml").read_text())
# `plugins` is not installed as a package, so it is found through the working directory.
sys.path.insert(0, "")
graph = grimp.build_graph(*project["tool"]["importlinter"]["root_packages"], cache_dir=None)
cycles = [
    " -> ".join([package, *chain])
    for package in sorted(filter(graph.find_children, graph.modules))
    for imported in sorted(graph.find_modules_directly_imported_by(package) - {package})
    if (chain := graph.find_shortest_chain(imported, package))
]
if cycles:
    sys.exit("\n".join(["Remove one import from each of these cycles:", *cycles]))
