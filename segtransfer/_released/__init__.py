"""Import paths of earlier releases, which their docs, scripts and pickled estimators name.

The finder stands last in ``sys.meta_path``, so it is asked only for modules that no longer exist.
"""

from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

_ESTIMATOR_MODULES = (
    *("domain_classifier", "dual", "embedding", "expansion", "factored", "kernel_cache"),
    *("kernels", "marginal", "selection", "shared", "smo"),
)
MOVED = {
    "evaluation.overlay": "quality.overlay",
    "features.slic": "filters.slic",
    "features.steerable": "filters.steerable",
    "features.supervoxels": "filters.supervoxels",
    "io.clicks": "io.annotations.clicks",
    "io.labels": "io.annotations.labels",
    "io.manifest": "io.annotations.manifest",
    "io.writers": "io.outputs.writers",
    "report.overlay": "quality.overlay",
    "workflow.batch": "_released.a04305d",
    "workflow.batch_inputs": "studies.image_list",
    "workflow.batch_item": "_released.a04305d",
    "workflow.job": "_released.a04305d",
    "workflow.synthetic": "examples.synthetic",
    "workflow.training": "model.training",
    **{f"learn.{name}": f"svm.{name}" for name in _ESTIMATOR_MODULES},
}
_FOLDERS = {path.partition(".")[0] for path in MOVED}


class MovedModules:
    """Finds and loads a stand-in that has the names of the module at its present place."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        package, _dot, path = name.partition(".")
        if package != "segtransfer" or path not in (*MOVED, *_FOLDERS):
            return None
        return ModuleSpec(name, self, is_package=path in _FOLDERS)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if (path := MOVED.get(module.__name__.partition(".")[2])) is not None:
            names = vars(import_module(f"segtransfer.{path}"))
            vars(module).update({key: names[key] for key in names if not key.startswith("__")})
