"""import-linter holds the layers. Within a layer, no module may import itself by way of others."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import cohortsynth as cs


def test_there_is_no_import_circle():
    root = Path(cs.__file__).parent
    imports = {}
    for path in root.glob("*/**/*.py"):
        nodes = [node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.ImportFrom)]
        named = {
            name for node in nodes for alias in node.names for name in (node.module, f"{node.module}.{alias.name}")
        }
        imports[".".join(path.relative_to(root.parent).with_suffix("").parts)] = named
    assert "cohortsynth.api.release" in TopologicalSorter(imports).static_order()


def test_no_package_hides_a_public_name():
    assert not {path.stem for path in Path(cs.__file__).parent.iterdir()} & set(cs.__all__)
