"""A missing extra gives a command that installs it, also for someone who has no checkout."""

import platform
import shlex
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest

from segtransfer._wording import install_advice

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]


@pytest.mark.parametrize("extra", ["napari", "formats"])
def test_the_command_names_this_python_and_the_extras_packages(extra):
    def names(requirements):
        return {text.partition("<")[0].partition(">")[0].lower() for text in requirements}

    command = install_advice(extra).rpartition("with: ")[2]
    assert sys.executable in command
    assert names(word for word in shlex.split(command) if ">" in word) == names(EXTRAS[extra])


def test_a_package_that_is_not_installed_points_to_its_checkout(monkeypatch):
    def absent(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "requires", absent)
    assert install_advice("formats") == 'In a checkout, run: pip install ".[formats]"'


def test_an_intel_mac_is_told_that_it_has_no_pytorch(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    assert "Intel" in install_advice("learn")
    assert "pip" not in install_advice("learn")
