"""Finds every code of the private scheme that the node and its pipelines can write."""

import ast
import inspect
import sys
from collections.abc import Callable
from importlib.metadata import distribution
from pathlib import Path
from types import ModuleType

from dicomnode.sdk import codes

_FAMILIES: dict[tuple[str, str], Callable[[ModuleType], object]] = {
    ("pipelines.liver_pdff.measurements", "mean"): lambda module: [
        quantity.mean(0.0, over)
        for quantity in (module.PDFF, module.SIGNAL_FAT, module.RATE)
        for over in ("Whole-liver", "Nine-ROI")
    ]
}
"""For each function that builds codes from its arguments, calls that bring out all of them."""


def private_codes() -> list[codes.Code]:
    """It watches `codes.private` as the pipelines are imported, so none may be imported yet."""
    assert "pipelines" not in sys.modules
    made = {one for one in vars(codes).values() if isinstance(one, codes.Code)}
    private = codes.private

    def watched(value: str, meaning: str) -> codes.Code:
        made.add(code := private(value, meaning))
        return code

    codes.private = watched
    for point in distribution("dicomnode").entry_points.select(group="dicomnode.pipelines"):
        point.load()
    import dicomnode.worker.runner  # noqa: F401 - all else that a job runs

    for name, module in list(sys.modules.items()):
        if name.startswith(("dicomnode.", "pipelines.")) and module is not codes:
            _call_those_in_functions(module)
    return sorted((c for c in made if c.scheme == codes.PRIVATE_SCHEME), key=lambda c: c.value)


def _call_those_in_functions(module: ModuleType) -> None:
    tree = ast.parse(Path(inspect.getfile(module)).read_bytes())
    for function in (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)):
        for call in (node for node in ast.walk(function) if isinstance(node, ast.Call)):
            if ast.unparse(call.func).rpartition(".")[2] != "private":
                continue
            try:
                eval(ast.unparse(call), vars(module))
            except NameError:
                if (module.__name__, function.name) not in _FAMILIES:
                    sys.exit(
                        f"{module.__name__}, line {call.lineno}: This private code depends on a "
                        f"variable. Define it outside the function, or add it to {__file__}."
                    )
                _FAMILIES[module.__name__, function.name](module)
