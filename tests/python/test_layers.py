"""The package's imports point one way."""

import ast
import graphlib
import importlib.util
from pathlib import Path

PACKAGE = Path(__file__).parents[2] / "python" / "ringfeed"

# A subpackage or module imports only from itself and those before it.
LAYERS = [
    *("errors", "_core", "_compose", "_options", "_fields", "_ranks", "_rank_check", "_accelerate"),
    *("_torch_keywords", "_torchvision", "_tuples", "_huggingface", "_image_folder"),
    *("_reach", "_generators", "_seeding"),
    *("_batch", "_workers"),
    *("_dataset", "_transform", "_unpacker", "_loader", "_shared"),
    *("_prepare", "_tokenize", "_drop_in", "torch", "gluon", "_lightning", "transformers"),
]


def module_name(path):
    parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


def import_graph():
    files = {module_name(it): it for it in [*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.pyi")]}
    graph = {module: set() for module in files}
    for module, path in files.items():
        package = module_name(path.with_name("__init__.py"))
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                source = importlib.util.resolve_name(
                    "." * node.level + (node.module or ""), package
                )
                members = (f"{source}.{it.name}" for it in node.names)
                graph[module].update(it if it in files else source for it in members)
    return graph


def test_there_is_no_cycle():
    graphlib.TopologicalSorter(import_graph()).prepare()


def test_nothing_imports_from_a_later_layer():
    def layer(module):
        return len(LAYERS) if module == "ringfeed" else LAYERS.index(module.split(".")[1])

    pairs = [(module, it) for module, imported in import_graph().items() for it in imported]
    assert pairs
    assert [(module, it) for module, it in pairs if layer(it) > layer(module)] == []
