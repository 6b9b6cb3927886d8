"""A real viewer, and a user who works it with the mouse and the keyboard."""

import functools
import gc
import os
import runpy
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from segtransfer import open_image
from segtransfer.examples import EM_SPACING_NM
from segtransfer.io.outputs.writers import write_image
from segtransfer.plugin.launch import has_display


@functools.cache
def why_no_gui():
    if not has_display():
        return "there is no display (on Linux, run pytest under xvfb-run -a)"
    # In another process, since Qt aborts the one in which it cannot start.
    probe = "from qtpy.QtWidgets import QApplication; QApplication([])"
    result = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True)
    return f"Qt does not start: {result.stderr.strip()[-200:]}" if result.returncode else None


@pytest.fixture(scope="session")
def reference_file(reference, tmp_path_factory):
    reference.save(path := tmp_path_factory.mktemp("reference") / "reference.model")
    return path


@pytest.fixture(scope="session")
def gui(tmp_path_factory):
    if reason := why_no_gui():
        if os.environ.get("SEGTRANSFER_REQUIRE_GUI") == "1":
            pytest.fail(f"SEGTRANSFER_REQUIRE_GUI is set, but {reason}")
        pytest.skip(f"napari GUI test: {reason}")
    from napari.settings import get_settings

    get_settings()._config_path = None  # leave the developer's own settings alone


@pytest.fixture(scope="session")
def shared_viewer(gui):
    import napari

    viewer = napari.Viewer()
    viewer.window.resize(1366, 740)
    yield viewer
    viewer.close()
    gc.unfreeze()


@pytest.fixture
def make_user(gui, monkeypatch):
    from napari.utils.notifications import notification_manager

    User = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/simulated_user.py"))["User"]
    messages, crashes = [], []
    monkeypatch.setattr(notification_manager, "dispatch", messages.append)
    monkeypatch.setattr(sys, "excepthook", lambda kind, error, trace: crashes.append(error))
    yield lambda viewer, panel: User(viewer, panel, messages, monkeypatch)
    for thread in threading.enumerate():
        if thread.name.startswith("segtransfer "):
            thread.join(60)
            assert not thread.is_alive()
    for error in crashes + [m.exception for m in messages if hasattr(m, "exception")]:
        raise error


@pytest.fixture
def user(shared_viewer, make_user):
    window = shared_viewer.window
    dock, panel = window.add_plugin_dock_widget("segtransfer", "Adapt and segment")
    gc.collect()
    gc.freeze()  # napari collects garbage for each layer that it removes, which takes seconds
    (user := make_user(shared_viewer, panel)).wait(panel.start.isVisible)
    yield user
    window.remove_dock_widget(dock)
    shared_viewer.layers.clear()


@pytest.fixture
def stack_file(target, tmp_path):
    path = tmp_path / "new stack.tif"
    write_image(path, open_image(target[0], spacing=EM_SPACING_NM), kind="scores")
    return path


@pytest.fixture
def started(user, stack_file, reference_file, monkeypatch):
    """The stack counts as a large one, whose objects are found only on request."""
    monkeypatch.setattr("segtransfer.plugin.controller._FOUND_UNASKED", {False: 0, True: 0})
    user.viewer.open(stack_file, plugin="segtransfer")
    user.wait()
    user.press(user.panel.start.subjects["My model…"], reference_file)
    user.wait()
    user.viewer.reset_view()  # in a new window, the docks settle only after the image is fitted
    user.wait()
    return user
