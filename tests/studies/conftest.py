import shutil
from pathlib import Path

import pandas as pd
import pytest
import tifffile
from scipy import ndimage

from segtransfer import run_batch
from segtransfer.examples import vessels

EYES = 4


@pytest.fixture(scope="session")
def made_study(tmp_path_factory):
    """The same four retinas in two groups, blurred in one; and each image's truth."""
    folder, truths, rows = tmp_path_factory.mktemp("study"), {}, []
    (folder / "eyes").mkdir()
    for group, blur in (("control", 0), ("<b>flou é", 2.5)):
        for eye in range(EYES):
            name = f"{'blurred' if blur else 'sharp'}{eye}"
            picture, truths[name] = vessels("reference", (128, 128), seed=eye)
            tifffile.imwrite(
                folder / "eyes" / f"{name}.tif", ndimage.gaussian_filter(picture, blur)
            )
            rows.append({"image": f"{name}.tif", "animal": f"m{len(rows)}", "group": group})
    pd.DataFrame(rows).to_csv(folder / "samples.csv", index=False)
    options = {"samples": folder / "samples.csv", "table": True, "instances": True}
    run_batch("retina", folder / "eyes", folder / "out", **options)
    return folder, truths


@pytest.fixture
def study(made_study, tmp_path, monkeypatch):
    """Work in a copy of the study's folder. Gives the truths."""
    monkeypatch.chdir(shutil.copytree(made_study[0], tmp_path / "study"))
    return made_study[1]


@pytest.fixture
def again():
    def run(inputs="eyes", **options):
        return run_batch("retina", inputs, Path("out"), table=True, instances=True, **options)

    return run
