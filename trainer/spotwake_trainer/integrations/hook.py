"""With `resume: auto`, each Python process of the command installs this import hook as it starts.

The worker writes this file out as a module of its own. It must import nothing beyond `os` and
`sys`, and must run on any Python 3.
"""

import os
import sys

# When one of these modules has been imported, the hook imports our module and calls the function.
_WATCHED = {
    "transformers": ("trainings", "start_as_before"),
    "transformers.trainer": ("transformers", "resume_all"),
    "lightning.pytorch": ("lightning", "resume_all"),
    "pytorch_lightning": ("pytorch_lightning", "resume_all"),
}


class _Finder:
    """This finder lets the others find a watched module, and wraps its loader to call our code."""

    def __init__(self, bundle: str) -> None:
        self._bundle = bundle

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name not in _WATCHED:
            return None
        finders = [each for each in sys.meta_path if hasattr(each, "find_spec")]
        others = [each for each in finders if not isinstance(each, _Finder)]
        spec = next(filter(None, (each.find_spec(name, path) for each in others)), None)  # type: ignore[arg-type]
        if spec and spec.loader and spec.origin:
            run = spec.loader.exec_module

            def run_and_integrate(module: object) -> None:
                run(module)  # type: ignore[arg-type]
                if getattr(module, "__name__", None) == name:  # a loader can serve several
                    self._integrate(name)

            spec.loader.exec_module = run_and_integrate  # type: ignore[method-assign]
        return spec

    def _integrate(self, name: str) -> None:
        module, function = _WATCHED[name]
        if self._bundle not in sys.path:
            sys.path.append(self._bundle)
        try:
            ours = __import__("spotwake_trainer.integrations." + module, fromlist=[function])
            # The function is missing only while our module is itself importing the framework, as it
            # does when the script imports ResumeCallback.
            getattr(ours, function, lambda: None)()
        except Exception as error:  # the script must go on, as it would without us
            _warn(f"`resume: auto` cannot work with this {name}, so nothing is saved: {error!r}")


def _warn(text: str) -> None:
    folder = os.path.dirname(os.environ.get("SPOTWAKE_PROGRESS_FILE", ""))  # noqa: PTH120
    with open(os.path.join(folder, "warnings"), "a") as warnings:  # noqa: PTH118, PTH123
        warnings.write(" ".join(text.split()) + "\n")


def install(bundle: str) -> None:
    sys.meta_path.insert(0, _Finder(bundle))  # type: ignore[arg-type]
