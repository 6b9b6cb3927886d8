"""The panel's first step: the image or a series, and the reference to start from."""

import os
from typing import Any

from napari.layers import Image, Labels
from qtpy.QtWidgets import QFileDialog, QLabel, QLineEdit

from segtransfer._errors import InputError
from segtransfer._types import Progress
from segtransfer.interactive.archive import SUFFIX
from segtransfer.interactive.reference import Reference, file_reference
from segtransfer.model.file import BUILT_IN_MODELS
from segtransfer.model.model import Model
from segtransfer.model.training import train
from segtransfer.plugin.controller import Controller
from segtransfer.plugin.layer_source import LayerSource, full_data, labels_of
from segtransfer.plugin.overlays import is_overlay
from segtransfer.plugin.steps.controls import Caption, Choice, Step, button, row
from segtransfer.plugin.tasks import notify
from segtransfer.recipes.recipe import BUILT_IN_RECIPES
from segtransfer.studies.image_list import list_inputs

_NONE, _FILE, _LAYER = "None: clicks only", "Model file…", "Labelled layer"


def users_layers(viewer: Any, kind: Any) -> list[tuple[str, Any]]:
    """Return the names and layers of a kind, from the top, without our overlays."""
    layers = reversed(viewer.layers)
    return [(one.name, one) for one in layers if isinstance(one, kind) and not is_overlay(one)]


class ImageStep(Step):
    name = "Image"

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self._own: Reference | None = None
        self._top: Any = None
        self._chosen: object = _NONE
        self._is_users_choice = False
        self.image = Choice(tip="The layer to segment")
        self.spacing, self.axes = QLineEdit(), QLineEdit()
        self._typed_spacing = ""
        self.spacing.setPlaceholderText("unknown")
        self.spacing.setToolTip("The voxel size along (z,) y and x, as in 40,5,5nm")
        self.axes.setToolTip("The layer's axes, as in zyx, or tyx for a movie")
        self.axes.setFixedWidth(48)
        self.reference = Choice(tip="The model that your clicks adapt")
        self.labelled, self.labels = Choice(), Choice()
        self.recipe = Choice([(name, name) for name in BUILT_IN_RECIPES], "What to look for")
        self.open_folder = button("Open a folder…", self._open_folder, "Its images are a series")
        self.open_session = button("Open a session…", self._open_session)
        self.add_images = button("Add images to the series…", self._add_images)
        self.form.addRow(row(self.open_folder, self.open_session))
        self.form.addRow(self.add_images)
        self.form.addRow("Image", self.image)
        self.form.addRow("Voxel size", row(self.spacing, QLabel("Axes"), self.axes))
        self.form.addRow("Reference", self.reference)
        self.form.addRow("Its image", self.labelled)
        self.form.addRow("Its labels", self.labels)
        self.form.addRow("Recipe", self.recipe)
        self.notes = Caption()
        self.form.addRow(self.notes)
        self.image.activated.connect(lambda: self._follow(self.image.value))
        self.reference.activated.connect(self._reference_chosen)
        for choice in (self.labelled, self.labels, self.recipe):
            choice.activated.connect(self._apply_reference)
        for field in (self.spacing, self.axes):
            field.editingFinished.connect(self._overrides_edited)
        self._offer_references()

    def refresh(self) -> None:
        controller = self.controller
        images = users_layers(controller.viewer, Image)
        self.image.offer(images)
        self.labelled.offer([("choose…", None), *images])
        self.labels.offer([("choose…", None), *users_layers(controller.viewer, (Labels, Image))])
        # Clicks go to the image that is seen, so follow one that comes to lie on top.
        top = next((one for _, one in images if one.visible and one.blending != "additive"), None)
        is_new, self._top = top is not None and top is not self._top, top
        if is_new and top not in (self.labelled.value, self.labels.value, controller.truth):
            self._follow(top)
        elif controller.layer is None:
            self._follow(self.image.value)
        self.image.select(controller.layer)
        if controller.reference is not self._own:
            self._show_reference(controller.reference)
        if (annotator := controller.annotator) is not None:
            sizes = annotator.session.image.spacing_nm
            known = sizes and ",".join(f"{sizes[axis]:g}" for axis in "zyx" if axis in sizes)
            if not self.spacing.hasFocus():
                self.spacing.setText(f"{known}nm" if known else self._typed_spacing)
            self.axes.setPlaceholderText(annotator.placement.axes)
        notes = annotator.session.notes if annotator else []
        # The choices that a fit made for itself have no control here.
        self.notes.setText("\n".join(note for note in notes if not note.startswith("Chose ")))
        for choice in (self.labelled, self.labels):
            self.form.setRowVisible(choice, self._chosen == _LAYER)
        self.form.setRowVisible(self.recipe, self._chosen in (_NONE, _LAYER))

    def _offer_references(self) -> None:
        built_in = [(f"Built in: {name}", name) for name in BUILT_IN_MODELS]
        kept = [(self._chosen.title, self._chosen)] if isinstance(self._chosen, Reference) else []
        others = [(_FILE, _FILE), (_LAYER, _LAYER)]
        self.reference.offer([(_NONE, _NONE), *built_in, *kept, *others])
        self.reference.select(self._chosen)

    def _show_reference(self, reference: Reference) -> None:
        """Show one that was restored, learnt or dropped on the viewer."""
        self._own, self._chosen = reference, _NONE if reference.is_recipe else reference
        self._is_users_choice |= not reference.is_recipe
        self.recipe.select(reference.recipe)
        self._offer_references()

    def _follow(self, layer: Any) -> None:
        controller = self.controller
        if layer is not controller.layer:
            self._typed_spacing = ""
            self.spacing.clear()
            self.axes.clear()
            controller.set_image(layer)
        elif controller.annotator is not None:
            return
        if layer is not None:
            self._uncover(layer)
            # A colour photograph is no electron micrograph.
            if not self._is_users_choice and controller.reference.is_recipe:
                recipe = "ridges" if layer.rgb else "mitochondria"
                controller.set_reference(Reference(recipe=recipe), is_chosen=False)

    def _open_folder(self) -> None:
        if folder := self.ask_for_folder("Open a series of images"):
            self.controller.open_files([str(item.path) for item in list_inputs(folder, os.devnull)])

    def _add_images(self) -> None:
        self.controller.add_images(QFileDialog.getOpenFileNames(self, "Add images")[0])

    def _open_session(self) -> None:
        if path := self.ask_to_open("Open a session", f"Sessions (*{SUFFIX})"):
            self.controller.open_files([str(path)])

    def _uncover(self, layer: Any) -> None:
        """Hide the images above, or clicks would go to one image while another is seen."""
        layer.visible = True
        for _, other in users_layers(self.controller.viewer, Image):
            if other is layer:
                break
            if other.blending != "additive":
                other.visible = False

    def _overrides_edited(self) -> None:
        if self.axes.isModified() or self.spacing.isModified():
            if self.spacing.isModified():
                self._typed_spacing = self.spacing.text()
            self.controller.override(self.axes.text(), self._typed_spacing)
        for field in (self.spacing, self.axes):
            field.setModified(False)
            field.clearFocus()

    def _reference_chosen(self) -> None:
        chosen = self.reference.value
        if chosen == _FILE:
            path = self.ask_to_open("Open a reference model", "Models (*.model)")
            if path is None:
                self.reference.select(self._chosen)
                return
            chosen = file_reference(path)
        self._chosen = chosen
        self._offer_references()
        if chosen == _LAYER and self.labelled.value is None:
            self._guess_labelled_pair()
        self._apply_reference()

    def _guess_labelled_pair(self) -> None:
        """Fill in an image and labels that are named alike, such as "a" and "a labels"."""
        viewer = self.controller.viewer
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
        elif chosen in BUILT_IN_MODELS:
            reference = file_reference(chosen)
        elif isinstance(chosen, Reference):
            reference = chosen
        if reference is not self.controller.reference:
            self._own = reference
            self.controller.set_reference(reference)


def _from_layers(image: Any, labels: Any, recipe: str) -> Reference:
    source, data = LayerSource(image), full_data(labels)

    def make(progress: Progress) -> Model:
        opened = source.open().image
        return train(opened, labels_of(data, source.axes, opened), recipe, progress=progress)

    return Reference(make, recipe, labels.name)
