"""Each command is killed at every rename and at each step of its clean-up, and run again."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).with_name("kill_everywhere.py")
COMMANDS = {
    "segment": "segment retina a.tif -o out/m.tif --table out/t.csv",
    "segment over an older folder": "segment retina a.tif -o out/old.zarr --overwrite --work-dir w",
    "measure": "measure mask.tif --instances out/i.tif --table out/t.csv",
    "edit": "edit mask.tif --edits edits.csv -o out/e.tif",
    "batch": "batch retina a.tif -o out --table",
}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="The kills need fork.")
def test_a_kill_at_any_step_and_a_rerun_give_the_unbroken_runs_files(tmp_path):
    result = subprocess.run(
        [sys.executable, SCRIPT, *COMMANDS.values()], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr[-1000:]
    kills = [int(line.split()[1]) for line in result.stdout.splitlines() if line[:6] == "kills "]
    assert len(kills) == len(COMMANDS) and min(kills) >= 4
