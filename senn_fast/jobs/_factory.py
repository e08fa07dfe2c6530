"""A head that the user's own function makes, named as ``package.module:factory``."""

import contextlib
import importlib
import inspect
import pkgutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from senn_fast._core.arrays import is_instance
from senn_fast.conformal.predictors import ConformalPredictor


def names_a_factory(head: Any) -> bool:
    """Whether ``head`` is ``module:factory``, and not the path of a file with a colon in it."""
    if not isinstance(head, str) or head.lower().endswith((".npz", ".safetensors")):
        return False
    module, _, factory = head.partition(":")
    words = *module.split("."), *factory.split(".")
    return all(map(str.isidentifier, words)) and not Path(head).exists()


@dataclass(frozen=True)
class Factory:
    """Calling it imports the function and calls that. ``folder`` is searched for the module too."""

    name: str
    folder: Path

    def __call__(self) -> Any:
        with contextlib.redirect_stdout(sys.stderr):  # which --json keeps for the result
            factory = self._imported()
            self._check_takes_nothing(factory)
            with self._blaming("calling it"):
                head = factory()
        if head is None:
            raise ValueError(f"the head's factory {self.name} returned None; return the head")
        try:
            ConformalPredictor(head)
        except TypeError as error:
            raise ValueError(f"the head's factory {self.name} returned no head: {error}") from error
        return head

    def _imported(self) -> Any:
        module_name, _, attribute = self.name.partition(":")
        if str(self.folder) not in sys.path:
            sys.path.insert(0, str(self.folder))  # it stays, for what the head imports as it runs
        importlib.invalidate_caches()
        with self._blaming("importing its module"):
            try:
                module = importlib.import_module(module_name)
            except ModuleNotFoundError as error:
                if not f"{module_name}.".startswith(f"{error.name}."):
                    raise
                module = None
        if module is None:
            raise ValueError(
                f"the head's factory {self.name} is not found: no module {module_name!r} is "
                f"installed, or in {self.folder}" + ". Leave out .py" * module_name.endswith(".py")
            )
        try:
            return pkgutil.resolve_name(self.name)
        except AttributeError as error:
            raise ValueError(
                f"the head's factory {self.name} is not found: {module} has no {attribute!r}"
            ) from error

    def _check_takes_nothing(self, factory: Any) -> None:
        is_module = is_instance(factory, "torch.nn", "Module")  # the head, in place of its factory
        try:
            inspect.signature(factory.forward if is_module else factory).bind()
        except ValueError:  # a compiled function need not have a signature
            return
        except TypeError as error:
            raise ValueError(
                f"the head's factory {self.name} must be a function that takes no arguments and "
                f"returns the head: {error}"
            ) from error

    @contextlib.contextmanager
    def _blaming(self, step: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:  # a script may parse its own arguments
            raise ValueError(
                f"the head's factory {self.name} failed: {step} raised "
                f"{type(error).__name__}: {error}"
            ) from error
