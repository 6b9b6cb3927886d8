"""Scott's table: classify the cells of a new sample without any of its labels.

Each sample is left out in turn and scored on all of its labelled cells. The others contribute a
random subset each, on which every kernel selects its own C and bandwidths.
"""

import tomllib
from pathlib import Path

import numpy as np
from experiment import MANIFESTS, count, note, options, read_columns, run, save
from matplotlib.figure import Figure
from scipy.stats import wilcoxon

from segtransfer import MarginalSVC

MARGINAL = "Marginal"
KERNELS = {
    "tau = 0.01": {"domain_kernel": "tau", "tau": 0.01},
    "tau = 0.5": {"domain_kernel": "tau", "tau": 0.5},
    "Pooling": {"domain_kernel": "pooling"},
    MARGINAL: {"prefer_pooling": False},
    "Defaults": {},
}


def read_cells(manifest_path, data):
    manifest = tomllib.loads(manifest_path.read_text(encoding="utf-8"))
    table = manifest["table"]
    folder = data if (data / table["file"]).exists() else data / manifest["folder"]
    domain, label, X = read_columns(folder / table["file"], table["domain"], table["label"])
    if "arcsinh_cofactor" in table:
        X = np.arcsinh(X / table["arcsinh_cofactor"])
    used = label != table["unlabelled"]
    return X[used], np.where(np.isin(label, table["classes"]), label, -1)[used], domain[used]


def leave_one_out(X, y, domain, cells, seed):
    """Return each kernel's error on each sample, in percent."""
    rng, names = np.random.default_rng(seed), np.unique(domain)
    subset = np.concatenate([rng.permutation(np.flatnonzero(domain == t))[:cells] for t in names])
    errors = {kernel: np.empty(len(names)) for kernel in KERNELS}
    for number, name in enumerate(names):
        note(f"Leaving out sample {number + 1} of {len(names)}")
        rows, held = subset[domain[subset] != name], domain == name
        for kernel, settings in KERNELS.items():
            model = MarginalSVC(random_state=seed, **settings).fit(X[rows], y[rows], domain[rows])
            errors[kernel][number] = 100 * (1 - model.score(X[held], y[held]))
    return errors


def summarise(name, errors):
    for kernel, own in errors.items():
        excess = own - errors[MARGINAL]
        yield {
            "data": name,
            "kernel": kernel,
            "error_percent": own.mean(),
            "losses_to_marginal": int((excess > 0).sum()),
            "wins": int((excess < 0).sum()),
            "samples": len(own),
            "wilcoxon_p": wilcoxon(excess[excess != 0]).pvalue if excess.any() else "",
        }


def main(arguments):
    figure, rows = Figure(figsize=(5.5 * len(arguments.manifests), 4), layout="constrained"), []
    panels = figure.subplots(1, len(arguments.manifests), squeeze=False)[0]
    for path, axes in zip(arguments.manifests, panels, strict=True):
        errors = leave_one_out(*read_cells(path, arguments.data), arguments.cells, arguments.seed)
        rows += summarise(path.stem, errors)
        table = np.array(list(errors.values()))
        axes.plot(list(errors), table, color="0.7", marker=".", linewidth=0.7)
        axes.plot(list(errors), table.mean(axis=1), color="black", marker="o", label="Mean")
        axes.set(title=path.stem, ylabel="Error on each sample left out (%)", ylim=(0, None))
        axes.legend()
    save(arguments.out / "cytometry", rows, figure)


if __name__ == "__main__":
    parser = options(__doc__, data=True)
    both = [MANIFESTS / f"{name}.toml" for name in ("flowcap_gvhd", "cytof_multicenter")]
    parser.add_argument("--manifests", type=Path, nargs="+", default=both)
    parser.add_argument("--cells", type=count, default=1000, help="training cells per sample")
    run(main, parser)
