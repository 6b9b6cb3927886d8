"""The package as a whole: its folders, and its compiled kernels."""

import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import segtransfer

PACKAGE = Path(segtransfer.__file__).parent


def test_no_folder_has_more_than_twenty_modules():
    sizes = Counter(path.parent for path in PACKAGE.rglob("*.py"))
    assert [folder for folder, size in sizes.items() if size > 20] == []


def test_a_changed_helper_in_another_file_recompiles_its_kernels(tmp_path):
    (package := tmp_path / "twins").mkdir()
    shutil.copy(PACKAGE / "_jit.py", package)
    header = "from twins._jit import jit\n"
    (package / "outer.py").write_text(
        f"{header}from twins.inner import helper\n@jit()\ndef kernel(): return helper()\n"
    )
    for value in ("1", "22"):
        (package / "inner.py").write_text(f"{header}@jit()\ndef helper(): return {value}\n")
        command = [sys.executable, "-c", "from twins.outer import kernel; print(kernel())"]
        assert subprocess.check_output(command, cwd=tmp_path, text=True).strip() == value
