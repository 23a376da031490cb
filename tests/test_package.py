"""Package structure: the modules loaded at startup, the layers, and the rules for tests."""

import ast
import re
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import bayesfactor_py

LAYERS = [
    "version",
    "formatting", "errors", "options", "progress", "public", "parameter_docs", "numerics",
    "formula", "design", "models", "plots", "comparison", "estimates", "search", "hypotheses",
    "reports", "results", "planning", "api", "datasets", "__init__", "__main__",
]  # fmt: skip
ROOT = Path(bayesfactor_py.__file__).parent
TEST_PATHS = sorted(Path(__file__).parent.rglob("*.py"))
# These locate the system's files, so a test may redirect them to its own.
PATCHABLE_CONSTANTS = {"_OWN_CGROUPS", "_CGROUP_ROOT"}


def iter_imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)


def test_imports_follow_layer_order():
    for path in ROOT.rglob("*.py"):
        layer = LAYERS.index(path.relative_to(ROOT).parts[0].removesuffix(".py"))
        for package, *rest in iter_imports(path):
            if package == "bayesfactor_py":
                assert LAYERS.index(rest[0] if rest[0] in LAYERS else "__init__") <= layer, path
            assert package != "formulaic" or path.name == "algebra.py"


def test_modules_have_no_import_cycle():
    paths = {
        ".".join(p.relative_to(ROOT.parent).with_suffix("").parts): p for p in ROOT.rglob("*.py")
    }
    graph = {
        module: {".".join(names[:end]) for names in iter_imports(path) for end in (-1, None)}
        for module, path in paths.items()
    }
    assert set(TopologicalSorter(graph).static_order()) >= paths.keys()  # raises on a cycle


def test_class_names_are_unique():
    nodes = (n for p in ROOT.rglob("*.py") for n in ast.walk(ast.parse(p.read_text("utf-8"))))
    counts = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert not [name for name, count in counts.items() if count > 1]


def test_modules_do_not_access_external_private_members():
    for path in ROOT.rglob("*.py"):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        nodes = list(ast.walk(tree))
        defined_names = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        defined_names |= {node.id for node in nodes if isinstance(node, ast.Name)}
        defined_names |= {"_replace", "_make", "_asdict"}  # public methods of a named tuple
        defined_names.add("_cdf")  # scipy's documented hook for subclasses
        for node in nodes:
            if isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr):
                assert node.attr in defined_names or ast.unparse(node.value) == "self", (
                    path,
                    node.attr,
                )
        assert not [names for names in iter_imports(path) if re.match("_[A-Za-z]", names[-1])], path


def test_tests_import_no_benchmark_or_test_module():
    for path in TEST_PATHS:
        for package, *rest in iter_imports(path):
            assert package != "benchmarks" or path.name == "test_benchmarks.py", path
            assert package != "tests" or not any(name.startswith("test_") for name in rest), path


def iter_patched_names(path):
    """Yield each attribute that `path` assigns, or names in a call to `setattr` or `patch`."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        match node:
            case ast.Attribute(ctx=ast.Store()):
                yield node.attr
            case ast.Call() if re.search(
                r"\b(setattr|patch|patch\.object)$", ast.unparse(node.func)
            ):
                for argument in node.args[:2]:
                    if isinstance(argument, ast.Constant):
                        yield str(argument.value).rpartition(".")[2]


def test_tests_patch_no_constant():
    for path in TEST_PATHS:
        constants = {name for name in iter_patched_names(path) if name.isupper()}
        assert constants <= PATCHABLE_CONSTANTS, path


def test_example_runs_without_loading_lazy_imports():
    script = (
        "import runpy, sys; runpy.run_module('bayesfactor_py', run_name='__main__'); "
        "assert not {'statsmodels', 'matplotlib', 'scipy.stats', 'scipy.interpolate'} & "
        "set(sys.modules)"
    )
    process = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert "a + d + a:d " in process.stdout
    assert "3.184e+16" in process.stdout
