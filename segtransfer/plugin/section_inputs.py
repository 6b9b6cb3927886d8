"""The panel's first section: the image, and the reference to start from."""

from pathlib import Path
from typing import Any

from napari.layers import Image, Labels
from qtpy.QtWidgets import QLineEdit

from segtransfer._errors import InputError
from segtransfer._types import Progress
from segtransfer.interactive.reference import Reference
from segtransfer.io.annotations.labels import open_labels
from segtransfer.model.file import BUILT_IN_MODELS
from segtransfer.model.model import Model, load_model
from segtransfer.model.training import train
from segtransfer.plugin.background import notify
from segtransfer.plugin.controller import Controller
from segtransfer.plugin.controls import Choice, Section, ask_to_open, row
from segtransfer.plugin.layer_source import LayerSource
from segtransfer.plugin.overlays import is_overlay
from segtransfer.recipes.recipe import BUILT_IN_RECIPES

_NONE, _FILE, _LAYER = "None: clicks only", "Model file…", "Labelled layer"


def users_layers(viewer: Any, kind: Any) -> list[tuple[str, Any]]:
    """Return the names and layers of a kind, from the top, without our overlays."""
    layers = reversed(viewer.layers)
    return [(one.name, one) for one in layers if isinstance(one, kind) and not is_overlay(one)]


class InputsSection(Section):
    def __init__(self, controller: Controller) -> None:
        super().__init__("1  Image and reference")
        self._controller = controller
        self._files: list[Path] = []
        self._chosen: object = _NONE
        self._is_users_choice = False
        self._overrides = ("", "")
        self.image = Choice(tip="The layer to segment")
        self.spacing, self.axes = QLineEdit(), QLineEdit()
        self.spacing.setToolTip("The voxel size along (z,) y and x, as in 40,5,5nm")
        self.axes.setToolTip("The layer's axes, as in zyx, or tyx for a movie")
        self.axes.setFixedWidth(48)
        self.reference = Choice(tip="The model that your clicks adapt")
        self.labelled, self.labels = Choice(), Choice()
        self.recipe = Choice([(name, name) for name in BUILT_IN_RECIPES], "What to look for")
        self.form.addRow("Image", self.image)
        self.form.addRow("Voxel size", row(self.spacing, self.axes))
        self.form.addRow("Reference", self.reference)
        self.form.addRow("Its image", self.labelled)
        self.form.addRow("Its labels", self.labels)
        self.form.addRow("Recipe", self.recipe)
        self.image.activated.connect(self._image_chosen)
        self.reference.activated.connect(self._reference_chosen)
        for choice in (self.labelled, self.labels, self.recipe):
            choice.activated.connect(self._apply_reference)
        for field in (self.spacing, self.axes):
            field.editingFinished.connect(self._overrides_edited)
        self._offer_references()

    def refresh(self) -> None:
        controller = self._controller
        images = users_layers(controller.viewer, Image)
        self.image.offer(images)
        self.labelled.offer([("choose…", None), *images])
        self.labels.offer([("choose…", None), *users_layers(controller.viewer, (Labels, Image))])
        if self.image.value is not controller.layer:
            self._image_chosen()
        if (annotator := controller.annotator) is not None:
            sizes = annotator.session.image.spacing_nm
            known = sizes and ",".join(f"{sizes[axis]:g}" for axis in "zyx" if axis in sizes)
            self.spacing.setPlaceholderText(f"{known}nm" if known else "unknown")
            self.axes.setPlaceholderText(annotator.placement.axes)
        for choice in (self.labelled, self.labels):
            self.form.setRowVisible(choice, self._chosen == _LAYER)
        self.form.setRowVisible(self.recipe, self._chosen in (_NONE, _LAYER))

    def _offer_references(self) -> None:
        built_in = [(f"Built in: {name}", name) for name in BUILT_IN_MODELS]
        files = [(path.name, path) for path in self._files]
        others = [(_FILE, _FILE), (_LAYER, _LAYER)]
        self.reference.offer([(_NONE, _NONE), *built_in, *files, *others])
        self.reference.select(self._chosen)

    def _image_chosen(self) -> None:
        layer, self._overrides = self.image.value, ("", "")
        self.spacing.clear()
        self.axes.clear()
        self._controller.set_image(layer)
        if layer is not None:
            self._uncover(layer)
            if not self._is_users_choice:  # a colour photograph is no electron micrograph
                self.recipe.select("ridges" if layer.rgb else "mitochondria")
                self._controller.set_reference(Reference(recipe=self.recipe.value))

    def _uncover(self, layer: Any) -> None:
        """Hide the images above, or clicks would go to one image while another is seen."""
        layer.visible = True
        for _, other in users_layers(self._controller.viewer, Image):
            if other is layer:
                break
            if other.blending != "additive":
                other.visible = False

    def _overrides_edited(self) -> None:
        if (overrides := (self.axes.text(), self.spacing.text())) != self._overrides:
            self._overrides = overrides
            self._controller.set_image(self.image.value, *overrides)
        self.spacing.clearFocus()
        self.axes.clearFocus()

    def _reference_chosen(self) -> None:
        chosen = self.reference.value
        if chosen == _FILE:
            chosen = ask_to_open(self, "Open a reference model", "Models (*.model)")
            if chosen is None:
                self.reference.select(self._chosen)
                return
            self._files = list(dict.fromkeys([*self._files, chosen]))
        self._chosen = chosen
        self._offer_references()
        if chosen == _LAYER and self.labelled.value is None:
            self._guess_labelled_pair()
        self._apply_reference()

    def _guess_labelled_pair(self) -> None:
        """Fill in an image and labels that are named alike, such as "a" and "a labels"."""
        viewer = self._controller.viewer
        for image_name, image in users_layers(viewer, Image):
            for name, labels in users_layers(viewer, Labels):
                if name.startswith(image_name) and image is not self.image.value:
                    self.labelled.select(image)
                    self.labels.select(labels)

    def _apply_reference(self) -> None:
        chosen, recipe, self._is_users_choice = self._chosen, self.recipe.value, True
        reference = Reference(recipe=recipe)
        if chosen == _LAYER and None not in (self.labelled.value, self.labels.value):
            try:
                reference = _from_layers(self.labelled.value, self.labels.value, recipe)
            except InputError as error:
                notify(error)
        elif isinstance(chosen, Path | str) and chosen not in (_NONE, _LAYER):
            reference = Reference(lambda _: load_model(chosen))
        self._controller.set_reference(reference)
        self._controller.changed()


def _from_layers(image: Any, labels: Any, recipe: str) -> Reference:
    source, data = LayerSource(image), labels.data[0] if labels.multiscale else labels.data

    def make(progress: Progress) -> Model:
        opened = source.open().image
        return train(opened, open_labels(data, opened), recipe, progress=progress)

    return Reference(make)
