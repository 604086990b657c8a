"""The package's modules import one another in one direction only."""

import ast
import graphlib
from pathlib import Path

import burnish


def test_no_import_cycle_even_for_types():
    imports = {}
    for file in Path(burnish.__file__).parent.glob("*.py"):
        own = [node for node in ast.walk(ast.parse(file.read_text())) if getattr(node, "level", 0) == 1]
        imports[file.stem] = {node.module or name.name for node in own for name in node.names}
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert order.index("errors") < order.index("model") < order.index("trainer")
