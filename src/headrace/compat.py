"""Makes `import nvidia.dali` give Headrace, so that programs and libraries need no edit."""

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

import headrace
from headrace._dali.operators import VERSION

__all__ = ["install"]

_DALI = "nvidia.dali"


class _Redirect:
    """Finds and loads `nvidia.dali` and all below it, as the modules of Headrace themselves."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != _DALI and not name.startswith(f"{_DALI}."):
            return None
        ours = "headrace" + name.removeprefix(_DALI)
        if (found := importlib.util.find_spec(ours)) is None:
            return None
        spec = ModuleSpec(name, self, origin=found.origin, loader_state=ours)  # type: ignore[arg-type]
        spec.submodule_search_locations = found.submodule_search_locations
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        """A placeholder will do. Given our module, Python would overwrite its `__spec__`."""

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        sys.modules[module.__name__] = importlib.import_module(module.__spec__.loader_state)


class _EmptyNvidia:
    """Comes after the other finders, for an environment without any `nvidia` package."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, None, is_package=True) if name == "nvidia" else None


def install() -> None:
    """Redirects this process's imports. `headrace run` does so for its child processes too.

    Programs compare `__version__` with DALI's releases, so it becomes that of the DALI whose API
    Headrace has. Other `nvidia` packages are not affected.
    """
    if (present := sys.modules.get(_DALI, headrace)) is not headrace:
        from headrace.errors import Error

        raise Error(
            f"The real DALI is imported already, from {getattr(present, '__file__', 'elsewhere')}.",
            "Call headrace.compat.install() before all other imports, or start the program with "
            "`headrace run script.py`.",
        )
    if not any(isinstance(finder, _Redirect) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Redirect())
        sys.meta_path.append(_EmptyNvidia())
        headrace.__version__ = VERSION
