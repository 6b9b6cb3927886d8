"""A real viewer, and a user who works it with the mouse and the keyboard."""

import functools
import gc
import os
import subprocess
import sys
import threading
import time

import numpy as np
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
    yield make_user(shared_viewer, panel)
    window.remove_dock_widget(dock)
    shared_viewer.layers.clear()


@pytest.fixture
def stack_file(target, tmp_path):
    path = tmp_path / "new stack.tif"
    write_image(path, open_image(target[0], spacing=EM_SPACING_NM), kind="scores")
    return path


@pytest.fixture
def started(user, stack_file, reference_file):
    user.viewer.open(stack_file, plugin="segtransfer")
    user.wait()
    user.pick(user.panel.image.reference, "Model file…", reference_file)
    user.wait()
    return user


class User:
    def __init__(self, viewer, panel, messages, monkeypatch):
        from qtpy.QtCore import Qt
        from qtpy.QtTest import QTest

        self.viewer, self.panel, self._messages = viewer, panel, messages
        self._monkeypatch, self._qt, self._test = monkeypatch, Qt, QTest
        self.questions, self.agrees = [], False
        self.canvas = viewer.window._qt_viewer.canvas.native

    @property
    def session(self):
        return self.panel.controller.annotator.session

    @property
    def messages(self):
        return [note.message for note in self._messages]

    def wait(self, condition=None):
        """Wait for a condition, or else until all work is done."""
        from qtpy.QtWidgets import QApplication

        deadline, in_a_row = time.monotonic() + 240, 0  # the first call may compile
        while in_a_row < (1 if condition else 3):
            assert time.monotonic() < deadline, self.panel.status.text()
            QApplication.processEvents()
            is_met = condition() if condition else not self.panel.controller.is_busy
            in_a_row = in_a_row + 1 if is_met else 0
            time.sleep(0.003)

    def click(self, index, button="Left"):
        self.drag([index], button)

    def scribble(self, *indices):
        self.drag(indices, modifier="Shift")

    def drag(self, indices, button="Left", modifier="No", first=None):
        """Press, move and release over places given as the image layer's last two indices."""
        from qtpy.QtCore import QEvent
        from qtpy.QtGui import QMouseEvent
        from qtpy.QtWidgets import QApplication

        held, none = getattr(self._qt.MouseButton, f"{button}Button"), self._qt.MouseButton.NoButton
        keys = getattr(self._qt.KeyboardModifier, f"{modifier}Modifier")
        places = [self._on_canvas(index) for index in indices]
        steps = [(first or QEvent.Type.MouseButtonPress, places[0], held, held)]
        steps += [(QEvent.Type.MouseMove, place, none, held) for place in places[1:]]
        steps += [(QEvent.Type.MouseButtonRelease, places[-1], held, none)]
        for kind, place, changed, down in steps:
            QApplication.sendEvent(
                self.canvas, QMouseEvent(kind, place, place, changed, down, keys)
            )
            if len(places) > 1:
                self._test.qWait(25)  # napari drops moves that come faster

    def key(self, name, *modifiers):
        keys = self._qt.KeyboardModifier.NoModifier
        for modifier in modifiers:
            keys |= getattr(self._qt.KeyboardModifier, f"{modifier}Modifier")
        self._test.keyClick(self.canvas, getattr(self._qt.Key, f"Key_{name}"), keys)

    def press(self, button, answer=None):
        self._answer(answer)
        self.go_to(button)
        assert button.isEnabled()
        self._test.mouseClick(button, self._qt.MouseButton.LeftButton)

    def go_to(self, widget):
        """Open the step that holds a widget."""
        controller = self.panel.controller
        for name, section in self.panel.sections.items():
            if section.isAncestorOf(widget) and name != controller.step:
                self._test.mouseClick(self.panel.steps[name], self._qt.MouseButton.LeftButton)
                self.wait(section.isVisible)

    def double_click(self, index):
        from qtpy.QtCore import QEvent

        self.click(index)
        self.drag([index], first=QEvent.Type.MouseButtonDblClick)

    def pick(self, choice, text, answer=None):
        self._answer(answer)
        index = choice.findText(text)
        assert index >= 0
        choice.setCurrentIndex(index)
        choice.activated.emit(index)

    def type(self, field, text):
        field.selectAll()
        self._test.keyClicks(field, text)
        self._test.keyClick(field, self._qt.Key.Key_Return)

    def _answer(self, answer):
        """Give the next dialog's answer."""
        for dialog in ("FileDialog.getOpenFileName", "FileDialog.getSaveFileName"):
            self._monkeypatch.setattr(
                f"qtpy.QtWidgets.Q{dialog}", lambda *_: (str(answer or ""), "")
            )
        self._monkeypatch.setattr(
            "qtpy.QtWidgets.QFileDialog.getExistingDirectory", lambda *_: str(answer or "")
        )
        self._monkeypatch.setattr("qtpy.QtWidgets.QMessageBox.question", self._confirm)
        self._monkeypatch.setattr("qtpy.QtWidgets.QInputDialog.getText", lambda *_: (answer, True))

    def _confirm(self, parent, title, question):
        from qtpy.QtWidgets import QMessageBox

        self.questions.append(question)
        return QMessageBox.StandardButton.Yes if self.agrees else QMessageBox.StandardButton.No

    def _on_canvas(self, index):
        from qtpy.QtCore import QPointF

        layer, camera = self.panel.controller.layer, self.viewer.scene.camera
        world = np.array(layer.data_to_world([0] * (layer.ndim - 2) + list(index))[-2:])
        world *= (1 * layer.units[-1]).to((self.viewer.layers.units or layer.units)[-1]).magnitude
        y, x = (world - camera.center[-2:]) * camera.zoom + np.divide(self.viewer.canvas.size, 2)
        return QPointF(x, y)
