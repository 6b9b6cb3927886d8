import json
import shlex
import shutil
from typing import NamedTuple

import numpy as np
import PIL.Image
import pytest
import tifffile

from segtransfer.cli import main
from segtransfer.examples import em_stack, simulated_clicks, vessels


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    """Two domains of EM and of vessels, each with labels and clicks, and a model of each kind."""
    folder = tmp_path_factory.mktemp("samples")
    spacing = {"resolution": (0.1, 0.1), "metadata": {"axes": "ZYX", "unit": "nm", "spacing": 10}}
    for name, domain in (("ref", "reference"), ("new", "target")):
        stack, in_stack = em_stack(domain, (24, 96, 112))
        tifffile.imwrite(folder / f"{name}.tif", stack, imagej=True, **spacing)
        tifffile.imwrite(folder / f"{name}_labels.tif", in_stack.astype(np.uint8))
        picture, in_picture = vessels(domain, (144, 160))
        PIL.Image.fromarray(picture).save(folder / f"{name}.png")
        PIL.Image.fromarray(in_picture).save(folder / f"{name}_labels.png")
    for name, truth, header in (
        ("em", in_stack, "z,y,x,label"),
        ("lines", in_picture, "y,x,label"),
    ):
        rows = simulated_clicks(truth, 30)
        np.savetxt(folder / f"{name}.csv", rows, "%d", ",", header=header, comments="")
    for model, ending, recipe in (("em", "tif", "mitochondria"), ("lines", "png", "ridges")):
        files = [folder / f"ref.{ending}", "--labels", folder / f"ref_labels.{ending}"]
        options = ["--recipe", recipe, "-o", folder / f"{model}.model"]
        assert main(["train", *map(str, files + options)]) == 0
    return folder


@pytest.fixture
def run(samples, tmp_path, monkeypatch, capsys):
    """Run a command in a folder of fresh samples, and check its exit code."""
    shutil.copytree(samples, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run(command, *paths, code=0):
        capsys.readouterr()
        result = Result(main([*shlex.split(command), *map(str, paths)]), *capsys.readouterr())
        assert result.code == code, result.err
        return result

    return run
