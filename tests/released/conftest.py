import json
import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest


class Stored:
    """Works in a copy of what a release stored, and compares results with those recorded."""

    def __init__(self, folder, monkeypatch):
        self._folder, self._monkeypatch = folder, monkeypatch

    def enter(self, original):
        """git drops the files' times, by which a batch and an unfinished job recognise them."""
        self._monkeypatch.chdir(shutil.copytree(original, self._folder))
        for name, nanoseconds in json.loads(Path("times.json").read_text()).items():
            os.utime(name, ns=(nanoseconds, nanoseconds))

    @staticmethod
    def assert_same_mask(found, expected):
        """Other processors round differently, which may flip a pixel on the threshold."""
        assert np.count_nonzero(found != expected) < 0.005 * np.count_nonzero(expected)

    @classmethod
    def assert_holds(cls, found, expected):
        """A later release may say more, but not less."""
        if isinstance(expected, dict):
            for key, value in expected.items():
                cls.assert_holds(found[key], value)
        elif isinstance(expected, list):
            for one, other in zip(found, expected, strict=True):
                cls.assert_holds(one, other)
        else:
            assert found == (pytest.approx(expected) if isinstance(expected, float) else expected)

    @staticmethod
    def sizes_of_objects(proofreading):
        proofreading.use(proofreading.find(lambda *_: None))
        while proofreading.is_busy:
            time.sleep(0.01)
        assert not proofreading.stale
        return sorted(row.voxels for row in proofreading.objects.listed.values())


@pytest.fixture
def stored(tmp_path, monkeypatch):
    return Stored(tmp_path / "work", monkeypatch)
