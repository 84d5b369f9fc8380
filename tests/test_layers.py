"""The library's architecture, checked on its syntax trees."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

import speechread

# Each layer imports only from itself and those before it. The first four are single modules.
LAYERS = [
    *["errors", "settings", "plugins", "kernels", "parallel", "io", "pipeline", "features", "data", "lang"],
    *["acoustic", "search", "model", "decode", "evaluate", "train", "adapt", "recognition", "cli", "__main__"],
]
# These import by a computed name: the public API in the first case, and the command modules in the second.
LAZY_IMPORTERS = {"speechread", "speechread.cli.main"}
COMPUTED_IMPORT = "<computed>"
FLAG_PATTERN = re.compile(r"(?<![\w-])--(?:[a-z]|$)")


@pytest.fixture(scope="module")
def syntax_trees():
    """The syntax tree of each module, by the module's name."""
    source_directory = Path(speechread.__file__).parents[1]
    trees = {}
    for path in sorted(source_directory.glob("speechread/**/*.py")):
        name = ".".join(path.relative_to(source_directory).with_suffix("").parts).removesuffix(".__init__")
        trees[name] = ast.parse(path.read_bytes())
    return trees


@pytest.fixture(scope="module")
def import_graph(syntax_trees):
    return {module: find_imports(tree, syntax_trees) for module, tree in syntax_trees.items()}


def find_imports(tree, known_modules):
    """Return the modules that `tree` imports at any depth. `from x import y` counts as x.y if that is a module."""
    imports = set()
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=aliases):
                imports |= {alias.name for alias in aliases}
            case ast.ImportFrom(module=parent, names=aliases, level=level):
                assert not level, f"line {node.lineno}: relative imports cannot be checked"
                names = (f"{parent}.{alias.name}" for alias in aliases)
                imports |= {name if name in known_modules else parent for name in names}
            case ast.Call(func=ast.Name(id="import_module" | "__import__") | ast.Attribute(attr="import_module")):
                imports.add(getattr(node.args[0], "value", COMPUTED_IMPORT))
    return imports


def find_flag_strings(tree):
    """Return the line numbers of strings that contain a --flag, in exceptions, validations and log messages."""
    line_numbers = set()
    for node in ast.walk(tree):
        is_message_call = isinstance(node, ast.Call) and re.search(
            r"Error$|^require_|^raise_|^log\.|(problems|notes|warnings)\.append$", ast.unparse(node.func)
        )
        is_message_variable = isinstance(node, ast.Assign) and re.search(
            "message|reason|hint|remedy", ast.unparse(node.targets[0]), re.IGNORECASE
        )
        if isinstance(node, ast.Raise) or is_message_call or is_message_variable:
            constants = (child for child in ast.walk(node) if isinstance(child, ast.Constant))
            line_numbers |= {constant.lineno for constant in constants if FLAG_PATTERN.search(str(constant.value))}
    return sorted(line_numbers)


def get_layer_index(module):
    """The package itself counts as the last layer, as it exports the public API of all the others."""
    return len(LAYERS) if module == "speechread" else LAYERS.index(module.split(".")[1])


@pytest.mark.parametrize(
    "source",
    [
        "import speechread.cli.main",
        "from speechread.cli.main import main",
        "from speechread.cli import main",
        "def function():\n    from speechread.cli import main",
        "if TYPE_CHECKING:\n    import speechread.cli.main as main",
        "importlib.import_module('speechread.cli.main').main()",
        "import_module('speechread.cli.main')",
    ],
)
def test_find_imports_detects_each_import_form(source):
    assert find_imports(ast.parse(source), {"speechread.cli.main"}) == {"speechread.cli.main"}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("raise InputError(f'{path}: give --overwrite')", [1]),
        ("raise InputError(f'--{name} is empty')", [1]),
        ("require_valid(beam > 0, '--beam must be > 0')", [1]),
        ("message = 'lower --nj'", [1]),
        ("subprocess.run(['sinfo', '--version'])", []),
    ],
)
def test_find_flag_strings_detects_only_messages(source, expected):
    assert find_flag_strings(ast.parse(source)) == expected


def test_each_layer_imports_only_from_earlier_layers(import_graph):
    violations = [
        f"{module} imports {imported}"
        for module, imports in import_graph.items()
        for imported in sorted(imports & import_graph.keys())
        if get_layer_index(imported) > get_layer_index(module)
    ]
    assert violations == []


def test_modules_have_no_import_cycle(import_graph):
    graphlib.TopologicalSorter(import_graph).prepare()  # raises a CycleError that lists the cycle


def test_only_lazy_importers_compute_module_names(import_graph):
    assert {module for module, imports in import_graph.items() if COMPUTED_IMPORT in imports} == LAZY_IMPORTERS


def test_only_cli_imports_click(import_graph):
    importers = [
        module for module, imports in import_graph.items() if any(re.match(r"click\b", name) for name in imports)
    ]
    assert [module for module in importers if not module.startswith("speechread.cli")] == []


def test_only_cli_messages_name_flags(syntax_trees):
    library_trees = {module: tree for module, tree in syntax_trees.items() if not module.startswith("speechread.cli")}
    assert [f"{module}:{line}" for module, tree in library_trees.items() for line in find_flag_strings(tree)] == []
