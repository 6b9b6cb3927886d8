"""The demo's two figures."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.patches import Patch

from segtransfer._types import Array
from segtransfer.io.atomic import atomic_path
from segtransfer.quality.overlay import overlay_colours

_KEY = {"true positive": "#f00", "false positive": "#0f0", "false negative": "#00f"}


def draw_comparison(
    path: Path,
    reference: tuple[Array, Array],
    target: tuple[Array, Array],
    results: Mapping[str, tuple[Array, float]],
    clicks: int,
) -> None:
    """Show a slice of two (image, truth) stacks, and of each method's (mask, IoU) on the target."""
    figure = Figure(figsize=(3 * (2 + len(results)), 4), layout="constrained")
    panels = figure.subplots(1, 2 + len(results))
    image, truth = target
    z = len(image) // 2
    stacks = {"labelled reference": reference, "new acquisition": target}
    for panel, (title, (pixels, labels)) in zip(panels, stacks.items(), strict=False):
        panel.imshow(pixels[z], cmap="gray", vmin=0, vmax=255)
        panel.contour(labels[z], [0.5], colors="gold", linewidths=0.8)
        panel.set_title(title)
    for panel, (method, (mask, iou)) in zip(panels[2:], results.items(), strict=True):
        panel.imshow(overlay_colours(image[z], mask[z], truth[z]))
        panel.set_title(f"{method}: IoU {iou:.2f}")
    key = [Patch(edgecolor="gold", fill=False, label="true mitochondria")]
    key += [Patch(color=colour, label=name) for name, colour in _KEY.items()]
    figure.legend(handles=key, loc="outside lower center", ncols=len(key), frameon=False)
    figure.suptitle(
        f"Synthetic EM data, {clicks} simulated clicks on another stack of the new acquisition"
    )
    _save(figure, path)


def draw_retina(path: Path, photograph: Array, mask: Array) -> None:
    """Show a fundus photograph beside its vessels."""
    figure = Figure(figsize=(11, 6), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.imshow(photograph)
    left.set_title("scikit-image's fundus photograph (CC0)")
    right.imshow(mask != 0, cmap="gray")
    right.set_title("built-in model retina, no clicks")
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    for panel in figure.axes:
        panel.set_axis_off()
    with atomic_path(path) as temporary:
        figure.savefig(temporary, format="png", dpi=110)
