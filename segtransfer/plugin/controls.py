"""The small widgets that the panel is made of. Few take the focus, so keys reach the canvas."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QComboBox,
    QFileDialog,
    QFormLayout,
    QGroupBox,
    QHBoxLayout,
    QLabel,
    QMessageBox,
    QPushButton,
    QWidget,
)

from segtransfer._errors import InputError
from segtransfer.plugin.background import notify


class Section(QGroupBox):
    """A titled form."""

    def __init__(self, title: str) -> None:
        super().__init__(title)
        self.form = QFormLayout(self)
        self.form.setContentsMargins(6, 8, 6, 4)
        self.form.setVerticalSpacing(4)
        self.form.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)


class Choice(QComboBox):
    """A list of texts that stand for values."""

    def __init__(self, items: Sequence[tuple[str, Any]] = (), tip: str = "") -> None:
        super().__init__()
        self._items: list[tuple[str, Any]] = []
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setSizeAdjustPolicy(self.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setMinimumContentsLength(10)
        self.setToolTip(tip)
        self.offer(items)

    @property
    def value(self) -> Any:
        return self._items[self.currentIndex()][1] if self._items else None

    def select(self, value: Any) -> None:
        """Show a value, or the first if it is not offered. ``activated`` is not emitted."""
        values = [item for _, item in self._items]
        self.setCurrentIndex(values.index(value) if value in values else 0)

    def offer(self, items: Sequence[tuple[str, Any]]) -> None:
        """Replace the items, keeping the chosen one if it is still among them."""
        if list(items) != self._items:
            chosen, self._items = self.value, list(items)
            self.clear()
            self.addItems([text for text, _ in items])
            self.select(chosen)


def button(text: str, action: Callable[[], object], tip: str = "") -> QPushButton:
    """Return a button whose action's ``InputError`` becomes a notification."""

    def act() -> None:
        try:
            action()
        except InputError as error:
            notify(error)

    widget = QPushButton(text)
    widget.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    widget.setToolTip(tip)
    widget.clicked.connect(act)
    return widget


def caption(text: str = "") -> QLabel:
    widget = QLabel(text)
    widget.setWordWrap(True)
    widget.setTextFormat(Qt.TextFormat.PlainText)
    return widget


def row(*widgets: QWidget) -> QHBoxLayout:
    layout = QHBoxLayout()
    layout.setSpacing(4)
    for widget in widgets:
        layout.addWidget(widget)
    return layout


def ask_to_open(parent: QWidget, title: str, kinds: str) -> Path | None:
    name = QFileDialog.getOpenFileName(parent, title, "", f"{kinds};;All files (*)")[0]
    return Path(name) if name else None


def ask_to_save(parent: QWidget, title: str, suggestion: Path, kinds: str) -> Path | None:
    """Ask for a path that may be overwritten. A bare name gets the suggestion's extension."""
    name = QFileDialog.getSaveFileName(parent, title, str(suggestion), kinds)[0]
    if not name or Path(name).suffix:
        return Path(name) if name else None
    path = Path(name + suggestion.suffix)
    if path.exists():  # the dialog asked about another name
        answer = QMessageBox.question(parent, title, f"{path.name} exists. Replace it?")
        return path if answer == QMessageBox.StandardButton.Yes else None
    return path
