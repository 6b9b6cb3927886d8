"""A small window that shows the view before and after learning, side by side."""

from collections.abc import Callable

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtGui import QImage, QPixmap
from qtpy.QtWidgets import QDialog, QGridLayout, QLabel, QWidget

from segtransfer._types import Array

_SIDE = 420


class Comparison(QDialog):
    def __init__(self, parent: QWidget, closed: Callable[[], None]) -> None:
        super().__init__(parent)
        self.setWindowTitle("Before and after learning. It follows the view.")
        self.setAttribute(Qt.WidgetAttribute.WA_ShowWithoutActivating)
        self.pictures, self._shown = [QLabel(), QLabel()], list[Array]()
        layout = QGridLayout(self)
        for column, title in enumerate(("Before", "After")):
            layout.addWidget(QLabel(title), 0, column)
            layout.addWidget(self.pictures[column], 1, column)
        self.rejected.connect(closed)

    def show_pictures(self, pictures: list[Array]) -> None:
        self.setVisible(bool(pictures))
        if pictures is self._shown:
            return
        self._shown = pictures
        for label, colours in zip(self.pictures, pictures, strict=False):
            height, width, _ = colours.shape
            data = np.ascontiguousarray(colours).tobytes()
            pixmap = QPixmap.fromImage(
                QImage(data, width, height, 3 * width, QImage.Format.Format_RGB888)
            )
            fit, smooth = (
                Qt.AspectRatioMode.KeepAspectRatio,
                Qt.TransformationMode.SmoothTransformation,
            )
            label.setPixmap(pixmap.scaled(_SIDE, _SIDE, fit, smooth))
