"""Each Python process of the command installs this import hook as it starts.

The worker writes this file out as a module of its own. It must import nothing beyond `os` and
`sys`, and must run on any Python 3.
"""

import os
import sys

_GENERATORS = ("random", "numpy.random", "torch")
# When one of these modules has been imported, the hook imports our module and calls the function.
_FRAMEWORKS = {
    "transformers": ("trainings.finding", "start_as_before"),
    "transformers.trainer": ("transformers", "resume_all"),
    "lightning.pytorch": ("lightning", "resume_all"),
    "pytorch_lightning": ("pytorch_lightning", "resume_all"),
}
# These libraries keep a record of the training, and are integrated with or without `resume: auto`.
_RECORDERS = {
    "wandb": "trackers.wandb_runs",
    "mlflow.tracking.client": "trackers.mlflow_runs",
    "optuna": "searches.studies",
}


class _Finder:
    """This finder lets the others find a watched module, and wraps its loader to call our code."""

    def __init__(self, bundle: str, resumes: bool) -> None:
        self._bundle = bundle
        self._watched = [*_GENERATORS, *_RECORDERS, *(_FRAMEWORKS if resumes else [])]
        # The arguments are copied now, since scripts change them. After `-m`, Python has yet to put
        # the module's name in `sys.argv`.
        self._words = list(getattr(sys, "argv", None) or [""])
        whole = getattr(sys, "orig_argv", [])[-len(self._words) :]
        if whole:
            self._words = ["-c", *whole] if self._words[0] == "-c" else whole

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name not in self._watched:
            return None
        finders = [each for each in sys.meta_path if hasattr(each, "find_spec")]
        others = [each for each in finders if not isinstance(each, _Finder)]
        spec = next(filter(None, (each.find_spec(name, path) for each in others)), None)  # type: ignore[arg-type]
        if spec and spec.loader and spec.origin:
            run = spec.loader.exec_module

            def run_and_integrate(module: object) -> None:
                run(module)  # type: ignore[arg-type]
                if getattr(module, "__name__", None) == name:  # a loader can serve several
                    self.integrate(name)

            spec.loader.exec_module = run_and_integrate  # type: ignore[method-assign]
        return spec

    def integrate(self, name: str) -> None:
        if self._bundle not in sys.path:
            sys.path.append(self._bundle)
        try:
            if name in _GENERATORS:
                loss = "Unseeded generators of " + name + " will draw other numbers in each attempt"
                _ours("seeds", "take_over")(name, self._words)  # type: ignore[operator]
            elif name in _RECORDERS:
                loss = "Each attempt will start its work anew in " + name.partition(".")[0]
                _ours("integrations." + _RECORDERS[name], "integrate")()  # type: ignore[operator]
            else:
                loss = "`resume: auto` cannot work with this " + name + ", so nothing is saved"
                module, function = _FRAMEWORKS[name]
                _ours("integrations." + module, function)()  # type: ignore[operator]
        except Exception as error:  # the script must go on, as it would without us
            _warn(f"{loss}: {error!r}")


def _ours(module: str, function: str) -> object:
    ours = __import__("spotwake_trainer." + module, fromlist=[function])
    # The function is missing only while our module is itself importing the framework, as it does
    # when the script imports ResumeCallback.
    return getattr(ours, function, lambda *_: None)


def _warn(text: str) -> None:
    folder = os.path.dirname(os.environ["SPOTWAKE_PROGRESS_FILE"])  # noqa: PTH120
    with open(os.path.join(folder, "warnings"), "a") as warnings:  # noqa: PTH118, PTH123
        warnings.write(" ".join(text.split()) + "\n")


def install(bundle: str, resumes: bool) -> None:
    """Install the hook. With `resumes`, it also does what `resume: auto` asks for."""
    if "SPOTWAKE_PROGRESS_FILE" not in os.environ:  # the command has cleared its variables
        return
    finder = _Finder(bundle, resumes)
    sys.meta_path.insert(0, finder)  # type: ignore[arg-type]
    for name in _GENERATORS:
        if name in sys.modules:  # a .pth file has imported it
            finder.integrate(name)
