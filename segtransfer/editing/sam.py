"""SAM 2 on small crops, which is quick enough on a processor to follow every click.

The network was trained on pictures of 1024 pixels a side. A crop is enlarged to 256 and given the
position codes of such a picture's middle, for a sixteenth of the work. Stretching the codes over
the crop instead gives ragged, boxy masks.
"""

import threading
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import PIL.Image

from segtransfer._types import Array
from segtransfer.features.pretrained import SAM2, load_pretrained
from segtransfer.io.outputs.display import display_limits, stretched

_TRAINED_SIDE, _SIDE = 1024, 256
_MEAN, _SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of ImageNet's colours
NOT_THIS, THIS, FIRST_CORNER, LAST_CORNER = range(4)


class Embedding(NamedTuple):
    """The encoder's three maps of a crop, from fine to coarse."""

    maps: tuple[Any, ...]
    shape: tuple[int, ...]

    def mean_in(self, where: Array) -> Array:
        """Return the mean of the coarsest features over some of the crop's pixels."""
        features = self.maps[-1][0].numpy()
        weights = _resized(_squared(where.astype(np.float32), 0), features.shape[-1])
        return (features * weights).sum(axis=(1, 2)) / max(weights.sum(), 1e-6)


class Sam:
    """Takes a ``Sam2Model`` of transformers for its own."""

    def __init__(self, network: Any) -> None:
        import torch

        self._network, self._lock = network, threading.Lock()
        trunk, patches = network.vision_encoder.backbone, _TRAINED_SIDE // 4
        middle = slice((patches - _SIDE // 4) // 2, (patches + _SIDE // 4) // 2)
        centres = _in_picture((torch.arange(_SIDE // 16) + 0.5) / (_SIDE // 16))
        with torch.inference_mode():
            codes = trunk._get_pos_embed((patches, patches))[:, middle, middle]  # noqa: SLF001
            grid = torch.stack(torch.meshgrid(centres, centres, indexing="xy"), dim=-1)
            self._positions = network.shared_image_embedding(grid).permute(2, 0, 1)[None]
        trunk._get_pos_embed = lambda _: codes  # noqa: SLF001

    def encode(self, greys: Array) -> Embedding:
        import torch

        values = stretched(greys.astype(np.float32), display_limits(greys))
        square = _resized(_squared(values, values.mean()), _SIDE)
        colours = np.stack([(square - m) / s for m, s in zip(_MEAN, _SPREAD, strict=True)])
        network, decoder = self._network, self._network.mask_decoder
        with self._lock, torch.inference_mode():
            encoded = network.vision_encoder(torch.from_numpy(colours[None]))
            fine, middle, coarse = encoded.fpn_hidden_states
            coarse = coarse + network.no_memory_embedding.view(1, -1, 1, 1)
            return Embedding((decoder.conv_s0(fine), decoder.conv_s1(middle), coarse), greys.shape)

    def decode(self, crop: Embedding, points: Array, kinds: Array) -> list[tuple[Array, float]]:
        """Return three masks for (y, x) points in a crop, each with the IoU that SAM 2 expects."""
        import torch

        side, prompts = max(crop.shape), self._network.prompt_encoder
        places = _in_picture((points[:, ::-1] + 0.5) / side) * _TRAINED_SIDE - 0.5
        with self._lock, torch.inference_mode():
            as_tensor = torch.tensor(places, dtype=torch.float32)[None, None]
            sparse, _ = prompts(as_tensor, torch.tensor(kinds)[None, None], None, None)
            logits, qualities, *_ = self._network.mask_decoder(
                image_embeddings=crop.maps[-1],
                image_positional_embeddings=self._positions,
                sparse_prompt_embeddings=sparse,
                dense_prompt_embeddings=prompts.no_mask_embed.weight.view(1, -1, 1, 1),
                multimask_output=True,
                high_resolution_features=list(crop.maps[:-1]),
            )
        height, width = crop.shape
        masks = [_resized(plane, side)[:height, :width] > 0 for plane in logits[0, 0].numpy()]
        return list(zip(masks, qualities[0, 0].tolist(), strict=True))


@cache
def load_sam() -> Sam:
    """Raise ``WeightsUnavailable`` if the libraries or the weights are missing."""
    return Sam(load_pretrained(SAM2))


def _in_picture(shares: Any) -> Any:
    """Convert shares of the crop's side to shares of the side of a picture around it."""
    return 0.5 + (shares - 0.5) * _SIDE / _TRAINED_SIDE


def _squared(plane: Array, fill: float) -> Array:
    return np.pad(plane, [(0, max(plane.shape) - n) for n in plane.shape], constant_values=fill)


def _resized(square: Array, side: int) -> Array:
    picture = PIL.Image.fromarray(np.ascontiguousarray(square, np.float32))
    return np.asarray(picture.resize((side, side), PIL.Image.Resampling.BILINEAR))
