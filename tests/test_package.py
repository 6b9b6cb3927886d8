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


def test_compiling_is_announced_once_and_a_cached_kernel_runs_without_the_compiler(tmp_path):
    (package := tmp_path / "twins").mkdir()
    shutil.copy(PACKAGE / "_jit.py", package)
    kernels = "".join(f"@jit()\ndef {name}(n): return len(np.zeros(n))\n" for name in "abc")
    (package / "kernels.py").write_text(f"import numpy as np\nfrom ._jit import jit\n{kernels}")
    script = (
        "import logging, sys; from twins import _jit, kernels as k; _jit._QUIET_SECONDS = 0.001;"
        "logging.basicConfig(level='INFO', stream=sys.stdout);"
        "print(k.a(1) + k.b(2) + k.c(3), 'numba.np.linalg' in sys.modules)"
    )
    first, second = (
        subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
        for _ in range(2)
    )
    assert first.count("Compiling") == 1 and second.split() == ["6", "False"]
