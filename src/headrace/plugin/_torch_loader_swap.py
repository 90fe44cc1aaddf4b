"""Has PyTorch's DataLoader class make Headrace's loader. It does not import PyTorch by itself."""

import functools
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from typing import Any, NamedTuple


class Settings(NamedTuple):
    """The arguments that Headrace's loader has besides PyTorch's."""

    device: Any = None
    on_error: str | None = None
    max_error_rate: float = 0.01
    exact_resume: bool = True


class Timeout(float):
    """The `timeout` of Headrace's loader, which carries its settings.

    Libraries such as accelerate make a new loader of PyTorch's class from a loader's attributes.
    They pass this one on unchanged, and so the new loader is known to be one of ours.
    """

    settings: Settings


_swaps_all = False


@functools.cache
def swap_rebuilt_loaders() -> None:
    """The class itself stays, so earlier imports of it, subclasses and `isinstance` work."""
    original = importlib.import_module("torch.utils.data").DataLoader

    @functools.wraps(original.__init__)  # tools read the class's signature
    def new(cls: type, *arguments: Any, **keywords: Any) -> Any:
        if cls is original and (_swaps_all or isinstance(keywords.get("timeout"), Timeout)):
            cls = importlib.import_module("headrace.plugin.pytorch").DataLoader
        return object.__new__(cls)

    original.__new__ = staticmethod(new)


class _AfterImport:
    """An import hook that finds PyTorch as usual, and swaps the loader once it is imported."""

    _is_searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "torch" or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_swap(module: Any) -> None:
                execute(module)
                swap_rebuilt_loaders()

            vars(spec.loader)["exec_module"] = execute_and_swap
        return spec


def install_data_loader() -> None:
    """From now on, `torch.utils.data.DataLoader(...)` makes Headrace's loader, in all libraries.

    Subclasses of PyTorch's loader stay as they are.
    """
    global _swaps_all
    _swaps_all = True
    if "torch" in sys.modules:
        swap_rebuilt_loaders()
    else:
        sys.meta_path.insert(0, _AfterImport())
