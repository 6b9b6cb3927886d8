"""The layers that show marks and previews. None is larger than the screen or the marks."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from napari.layers import Image, Labels, Points
from napari.utils.colormaps import Colormap, CyclicLabelColormap, DirectLabelColormap
from napari.utils.colormaps.standardize_color import transform_color
from qtpy.QtGui import QOpenGLContext

from segtransfer._grid import corner_of, shape_of
from segtransfer._types import Array, Region
from segtransfer.editing.masks import ObjectMask, mask_of
from segtransfer.interactive.marks import Marks, as_table
from segtransfer.interactive.rendering import Picture
from segtransfer.plugin.file_menu import LayerData
from segtransfer.plugin.placement import Placement

# From the background on. They are bright, so as to stand out on grey and on an orange fundus, and
# the first ones differ in blue and in lightness, which red-green colour blindness leaves intact.
CLASS_COLOURS = (
    *("#3d5afe", "#00e5ff", "#ffea00", "#f032e6", "#69f0ae"),
    *("#b388ff", "#ffffff", "#00a152", "#ff9ec4"),
)
_OBJECT_COLOURS = ("#00e5ff", "#ffea00", "#f032e6", "#448aff", "#69f0ae", "#b388ff", "#aeea00")
OURS = "segtransfer overlay"
_SCREEN_SIZES = {"clicks": [12], "scribbles": [4], "path": [3], "next point": [40, 6]}
_PICTURES = ("prediction", "uncertainty", "errors", "objects")
_RIMS = {"unsure": "#ff6d00", "outline": "white", "window": "white"}
_ORDER = (*_PICTURES, *_RIMS, "scribbles", "clicks", "path", "next point")
_OPACITY = 0.4


def class_colour(label: int, chosen: Mapping[int, str]) -> str:
    return chosen.get(label) or CLASS_COLOURS[label and 1 + (label - 1) % (len(CLASS_COLOURS) - 1)]


def object_colours() -> CyclicLabelColormap:
    """napari's own have greys and browns, which vanish on EM and on a fundus."""
    return CyclicLabelColormap(colors=["transparent", *_OBJECT_COLOURS])


def class_colours(chosen: Mapping[int, str]) -> DirectLabelColormap:
    colours = {label: class_colour(label, chosen) for label in range(1, 256)}
    return DirectLabelColormap(color_dict=colours | {0: "transparent", None: "transparent"})


def is_overlay(layer: Any) -> bool:
    return OURS in layer.metadata


class Overlays:
    """Makes each layer when it is needed, so the user may rename or remove any of them.

    ``whole`` gives all of a kind of picture, which napari gets when it saves or copies the layer.
    """

    def __init__(
        self, placement: Placement, added: Callable[[Any], None], whole: Callable[[str], LayerData]
    ) -> None:
        self._whole, self._colours = whole, dict[int, str]()
        self._placement, self._viewer, self._added = placement, placement.viewer, added
        self._layers: dict[str, Any] = {}
        self._shown: dict[str, Any] = {}
        self._kind: str | None = None
        self._zoom, self._is_hidden, self._has_classes = 0.0, False, False
        self._brush: int | None = None

    def layer(self, role: str) -> Any:
        """Return the layer that has a role, or None if the viewer has none."""
        layer = self._layers.get(role)
        return layer if layer is not None and layer in self._viewer.layers else None

    def set_colours(self, chosen: Mapping[int, str], has_classes: bool) -> None:
        if (chosen, has_classes) != (self._colours, self._has_classes):
            self._colours, self._has_classes = dict(chosen), has_classes
            self._shown |= dict.fromkeys(self._shown.keys() & {"clicks", "scribbles"})
            self._colour_pictures()

    def show_frame(self, place: tuple[int, Region] | None) -> None:
        frame, region = place or (0, None)
        mask = ObjectMask(region, np.ones(shape_of(region), bool)) if region else None
        self.show_rim("window", frame, mask)

    def show_rim(self, role: str, frame: int, mask: ObjectMask | None) -> None:
        shown, layer = self._shown.get(role), self.layer(role)
        if mask is None or not mask.where.any():
            if self._shown.pop(role, None) is not None and layer is not None:
                layer.visible = False
            return
        mask = mask.trimmed()
        if shown and shown.region == mask.region and np.array_equal(shown.where, mask.where):
            return
        self._shown[role] = mask
        # napari draws no rim along the edge of an array.
        margin = np.array([0, 5, 5])
        values = self._placement.arranged(np.pad(mask.where, margin[:, None]).view(np.uint8))
        offset = self._placement.indices(np.r_[frame, corner_of(mask.region) - margin])
        if layer is None:
            colour = DirectLabelColormap(color_dict={1: _RIMS[role], None: "transparent"})
            options = self._placement.transform() | {"name": role, "colormap": colour}
            layer = Labels(values, translate=offset, opacity=1, **options)
            layer.contour = self._rim_width
            self._add(role, layer)
        else:
            layer.visible = True  # first, or napari keeps the old extent
            layer.data, layer.translate = values, offset
        layer.editable = False

    def prepare_rim(self, role: str) -> None:
        """Add the layer before it is needed, since napari takes as long for that as an outline."""
        if role not in self._layers:
            self.show_rim(role, 0, mask_of(np.zeros((1, 3), int)))
            self.show_rim(role, 0, None)

    def show_picture(self, picture: Picture | None) -> None:
        if picture is self._shown.get("picture"):
            return
        self._shown["picture"], kind = picture, picture.kind if picture else None
        if self._kind != kind and (previous := self.layer(self._kind or "")) is not None:
            previous.visible = False
        if picture is not None:
            values = self._placement.arranged(picture.values)
            corner = np.array([picture.view.frame, *(part.start for part in picture.view.region)])
            offset = self._placement.indices(corner)
            if (layer := self.layer(picture.kind)) is None:
                layer = _picture_layer(picture.kind, values, offset, self._placement.transform())
                layer.visible = not self._is_hidden
                if picture.kind != "errors":
                    layer.as_layer_data_tuple = partial(self._saved_as, layer, picture.kind)
                self._add(picture.kind, layer)
                self._colour_pictures()
            else:
                if not np.array_equal(layer.translate, offset):
                    layer.translate = offset
                layer.data = values
                if self._kind != kind:  # otherwise it stays as the user set it
                    layer.visible = not self._is_hidden
            layer.editable = False
            layer.bounding_box.visible = picture.is_cropped
        self._kind = kind

    def set_style(self, is_hidden: bool, is_outlined: bool) -> None:
        """Only a change is applied, so that napari's own controls of the layer still work."""
        layer = self.layer(self._kind or "")
        if layer is not None and is_hidden != self._is_hidden:
            layer.visible = not is_hidden
        if isinstance(layer, Labels) and is_outlined != layer.metadata.get("is_outlined", False):
            layer.metadata["is_outlined"] = is_outlined
            layer.contour, layer.opacity = (1, 1.0) if is_outlined else (0, _OPACITY)
        self._is_hidden = is_hidden

    def show_marks(self, marks: Marks) -> None:
        for role, strokes in (("scribbles", True), ("clicks", False)):
            chosen = tuple(mark for mark in marks if mark.is_stroke == strokes)
            if chosen != self._shown.get(role, ()):
                self._shown[role] = chosen
                table = as_table(chosen, strokes=strokes)
                self._set_points(role, table.points, table.labels)

    def show_question(self, voxel: Array | None) -> None:
        if (place := None if voxel is None else voxel.tolist()) != self._shown.get("next point"):
            self._shown["next point"] = place
            voxels = np.zeros((0, 4)) if voxel is None else np.array([voxel, voxel])
            self._set_points("next point", voxels, None)

    def show_path(self, voxels: Array, brush: int | None) -> None:
        """Show the drag that is under way."""
        if not np.array_equal(voxels, self._shown.get("path", voxels[:0])):
            self._shown["path"], self._brush = voxels, brush
            self._set_points("path", voxels, None)

    def follow_zoom(self) -> None:
        """Keep the marks at one size on screen."""
        if (zoom := self._viewer.scene.camera.zoom) != self._zoom:
            self._zoom = zoom
            for rim in map(self.layer, _RIMS):
                if rim is not None and rim.contour != self._rim_width:
                    rim.contour = self._rim_width
            for role in _SCREEN_SIZES:
                if (layer := self.layer(role)) is not None:
                    self._resize(role, layer)

    def remove(self) -> None:
        for role in self._layers:
            if (layer := self.layer(role)) is not None:
                self._viewer.layers.remove(layer)

    @property
    def _rim_width(self) -> int:
        """In voxels, so that it is about two pixels on screen."""
        return int(np.clip(2.4 / (self._viewer.scene.camera.zoom * self._placement.pixel), 1, 4))

    def _colour_pictures(self) -> None:
        for role in ("prediction", "objects"):
            if (layer := self.layer(role)) is not None:
                is_by_class = self._has_classes or role == "prediction"
                layer.colormap = class_colours(self._colours) if is_by_class else object_colours()

    def _saved_as(self, layer: Any, kind: str) -> LayerData:
        data, options, layer_type = self._whole(kind)
        return data, type(layer).as_layer_data_tuple(layer)[1] | options, layer_type

    def _set_points(self, role: str, voxels: Array, labels: Array | None) -> None:
        indices, layer = self._placement.indices(voxels), self.layer(role)
        if layer is None and not len(voxels):
            return
        if layer is None:
            layer = _points_layer(role, indices, self._placement.transform())
            self._add(role, layer)
        else:
            layer.data = indices
        self._resize(role, layer)
        if role == "next point":  # a ring and its middle
            layer.border_width = [0.06, 0.5][: len(voxels)]
        elif labels is not None and len(voxels):
            colours = transform_color(
                [class_colour(n, self._colours) for n in range(labels.max() + 1)]
            )
            layer.face_color = colours[labels]
            if role == "clicks":  # the shape tells background from object, whatever the colours
                layer.symbol = np.where(labels, "disc", "square")
        layer.selected_data, layer.editable = set(), False

    def _resize(self, role: str, layer: Any) -> None:
        sizes = np.divide(_SCREEN_SIZES[role], self._viewer.scene.camera.zoom)
        if role in ("scribbles", "path"):  # wide enough for a stroke's voxels to join up
            width = self._brush if role == "path" and self._brush else 1.6
            sizes = np.maximum(sizes, width * self._placement.pixel)
        if len(layer.data):
            layer.size = np.resize(sizes, len(layer.data))

    def _add(self, role: str, layer: Any) -> None:
        layers = self._viewer.layers
        layer.metadata[OURS] = role
        self._layers[role] = layer
        above = [self.layer(later) for later in _ORDER[_ORDER.index(role) + 1 :]]
        at = min((layers.index(other) for other in above if other is not None), default=len(layers))
        selected = list(layers.selection)
        layers.insert(at, layer)
        layers.selection.clear()  # napari selects a new layer, but the user did not ask for that
        layers.selection.update(selected)
        self._added(layer)


def _picture_layer(kind: str, values: Array, offset: Array, transform: dict[str, Any]) -> Any:
    options = transform | {"name": kind, "translate": offset}
    if kind == "errors":
        layer = Image(values, rgb=True, opacity=0.55, **options)
    elif kind == "uncertainty":
        glow = Colormap([[1, 0.2, 0.8, 0], [1, 0.2, 0.8, 1]], name="uncertainty")
        layer = Image(values, rgb=False, colormap=glow, contrast_limits=(0, 1), **options)
        layer.opacity = 0.8
    else:
        layer = Labels(values, colormap=object_colours(), opacity=_OPACITY, **options)
    layer.bounding_box.points, layer.bounding_box.line_color = False, "white"
    return layer


def _points_layer(role: str, indices: Array, transform: dict[str, Any]) -> Any:
    styles: dict[str, dict[str, Any]] = {
        "clicks": {"border_color": "white", "border_width": 0.22},
        "scribbles": {"border_width": 0, "antialiasing": 0},
        "path": {"border_width": 0, "antialiasing": 0, "face_color": "white"},
        "next point": {"face_color": "transparent", "border_color": "yellow", "border_width": 0.08},
    }
    options = transform | styles[role] | {"canvas_size_limits": (0, 10_000)}
    return Points(indices, name=role, blending="translucent_no_depth", **options)


def free_layers_in_canvas_context(viewer: Any) -> None:
    """Keep napari from crashing after a layer is removed, which the plugin does often.

    It frees the layer's OpenGL objects in whichever context is current, which may be Qt's own.
    """
    with suppress(AttributeError):  # these are private, so another version may not have them
        canvas = viewer.window._qt_viewer.canvas._scene_canvas  # noqa: SLF001
        context, widget = canvas.context, canvas.native

        def finish() -> None:
            if QOpenGLContext.currentContext() is not widget.context():
                widget.makeCurrent()
            type(context).finish(context)

        context.finish = finish
