"""Train the U-Net with PyTorch, which nothing else in the package needs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from segtransfer._errors import InputError
from segtransfer._types import Array, Progress
from segtransfer._wording import Option
from segtransfer.filters.gaussian import gaussian
from segtransfer.predictors.network.architecture import NORM_ARRAYS, NORM_EPSILON, Architecture
from segtransfer.predictors.network.batches import Batches
from segtransfer.predictors.network.extractor import SUMMARY, NetworkFeatures
from segtransfer.predictors.network.lessons import Lesson
from segtransfer.predictors.network.painted_lines import painted_sheets
from segtransfer.recipes.recipe import Network
from segtransfer.tiles.workers import single_threaded_blas, worker_count

_MOST_THREADS = 4  # patches are too small to keep more busy
_MOST_LOGIT = 6.0
_LEAST_ROUND = 200  # steps; after fewer, a pupil knows too little to teach
_SUMMARY_SPREAD = 0.5  # of all its features together, in scores


class _UNet(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture, self.kernels, self.norms = architecture, nn.ModuleDict(), nn.ModuleDict()
        for name, layer in architecture.layers().items():
            self.kernels[name] = nn.Conv2d(*layer, layer.padding, bias=layer.is_plain)
            if not layer.is_plain:
                self.norms[name] = nn.BatchNorm2d(layer.outputs, NORM_EPSILON)
        nn.init.constant_(self.tensors()["head.bias"], -2.0)  # objects are rare

    def tensors(self) -> dict[str, torch.Tensor]:
        """Return the live tensors, under their names in the model file."""
        tensors = dict(self.kernels.state_dict())
        for name, norm in self.norms.items():
            own = norm.state_dict()
            parts = zip(NORM_ARRAYS, ("weight", "bias", "running_mean", "running_var"), strict=True)
            tensors |= {f"{name}.{ours}": own[theirs] for ours, theirs in parts}
        return tensors

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return each class's log-odds against the background, and the last layer."""
        device = next(self.parameters()).device
        pixels = pixels.to(device, memory_format=torch.channels_last)
        is_quicker = device.type == "cpu" and _has_bfloat16()
        with torch.autocast("cpu", torch.bfloat16, enabled=is_quicker):
            last = self.architecture.body(pixels, self._layer, _add_enlarged)
            return self._layer("head", last).float(), last

    def _layer(self, name: str, values: torch.Tensor) -> torch.Tensor:
        values = self.kernels[name](values)
        return self.norms[name](values).relu_() if name in self.norms else values


def check_device(device: str) -> None:
    available = {"cpu": True, "cuda": torch.cuda.is_available(), "mps": torch.mps.is_available()}
    if not available.get(device.partition(":")[0]):
        usable = " or ".join(name for name in available if available[name])
        raise InputError(
            "PyTorch finds no device %r here. Set %s to %s.", device, Option("device"), usable
        )


def train_network(
    lessons: Sequence[Lesson],
    architecture: Architecture,
    settings: Network,
    *,
    start: Mapping[str, Array],
    device: str,
    seed: int,
    progress: Progress,
) -> NetworkFeatures:
    """Teach a network, from those of the ``start`` weights that fit its layers.

    With several rounds, each one's pupil teaches the next. It answers from two orientations and
    from neighbouring slices, so it knows a little more as a teacher than it did as a pupil.
    """
    random = np.random.default_rng(seed)
    is_taught = any((~one.is_given & (one.weights > 0)).any() for one in lessons)
    rounds = max(min(settings.rounds if is_taught else 1, settings.steps // _LEAST_ROUND), 1)
    painted = None
    if settings.painted_lines and is_taught and architecture.classes == architecture.pool == 1:
        painted = (settings.painted_lines, painted_sheets(random))
    with _repeatable(seed):
        network = _UNet(architecture)
        for name, tensor in network.tensors().items():
            if name in start and start[name].shape == tensor.shape:
                tensor.copy_(torch.tensor(start[name]))
        network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        shares = _class_shares(lessons, [one.chances - 0.5 for one in lessons])
        for number, steps in enumerate(np.array_split(np.arange(settings.steps), rounds)):
            if number:
                _teach_anew(network, lessons, settings.across, shares)
            batches = Batches(lessons, architecture, painted, random)
            for step in _optimised(network, batches, settings, len(steps)):
                progress("Learning", int(steps[step]) + 1, settings.steps)
        arrays = {name: tensor.cpu().numpy().copy() for name, tensor in network.tensors().items()}
        return NetworkFeatures(architecture, arrays | _summary(network, batches))


@contextmanager
def _repeatable(seed: int) -> Iterator[None]:
    """Seed PyTorch and bound its threads, and leave the caller's settings as they were."""
    threads = torch.get_num_threads()
    torch.set_num_threads(min(worker_count(), _MOST_THREADS))
    try:
        with (
            torch.random.fork_rng(devices=[]),
            torch.backends.cudnn.flags(enabled=True, deterministic=True),
            single_threaded_blas(),
        ):
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(threads)


def _optimised(network: _UNet, batches: Batches, settings: Network, steps: int) -> Iterator[int]:
    """Yield after each step of one cycle of the learning rate."""
    network.train()
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.02, fused=True)
    for step in range(steps):
        rising = (step + 1) / (0.15 * steps + 1)
        falling = 0.5 + 0.5 * np.cos(np.pi * max(step / steps - 0.15, 0) / 0.85)
        optimiser.param_groups[0]["lr"] = settings.rate * float(min(rising, falling))
        pixels, chances, weights = batches.draw()
        logits, _ = network(pixels)
        loss = _loss(logits, chances.to(logits.device), weights.to(logits.device), settings.dice)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        yield step


def _loss(
    logits: torch.Tensor, chances: torch.Tensor, weights: torch.Tensor, dice: float
) -> torch.Tensor:
    """Cross-entropy with the background's logit at 0, less a share of the soft Dice overlap."""
    logits = logits.contiguous()
    total = functional.softplus(logits if logits.shape[1] == 1 else logits.logsumexp(1, True))
    loss = (weights * (total - (chances * logits).sum(1, True))).mean()
    if not dice:
        return loss
    found, over = (logits - total).exp(), (0, 2, 3)
    both, each = (weights * found * chances).sum(over), (weights * (found + chances)).sum(over)
    return loss - dice * ((2 * both + 1) / (each + 1)).mean()


@torch.no_grad()
def _teach_anew(network: _UNet, lessons: Sequence[Lesson], across: float, shares: Array) -> None:
    """Replace the teacher's answers by the network's own, but let no class grow beyond ``shares``.

    Without that bound, a class creeps from round to round into whatever resembles it.
    """
    network.eval()
    answers = [_answers(network, lesson, across) for lesson in lessons]
    pooled = _counted(lessons, answers)
    excess = [np.quantile(row, 1 - share) for row, share in zip(pooled, shares, strict=True)]
    shifts = np.maximum(np.array(excess, np.float32), 0)[:, None, None, None]
    for lesson, logits in zip(lessons, answers, strict=True):
        lesson.teach(np.clip(logits - shifts, -_MOST_LOGIT, _MOST_LOGIT))


def _answers(network: _UNet, lesson: Lesson, across: float) -> Array:
    logits = np.empty_like(lesson.chances)
    height, width = logits.shape[2:]
    for z, plane in enumerate(lesson.pixels):
        pixels = torch.from_numpy(network.architecture.padded(plane))[None, None]
        turned = network(pixels.rot90(1, (2, 3)))[0].rot90(-1, (2, 3))
        logits[:, z] = ((network(pixels)[0] + turned) / 2)[0, :, :height, :width].cpu().numpy()
    if lesson.depth and across:
        return np.stack([gaussian(one, (across / lesson.depth, 0, 0)) for one in logits])
    return logits


def _counted(lessons: Sequence[Lesson], values: Sequence[Array]) -> Array:
    """Return the (classes, n) values of the grid points that count."""
    pairs = zip(lessons, values, strict=True)
    return np.concatenate([some[:, lesson.weights > 0] for lesson, some in pairs], axis=1)


def _class_shares(lessons: Sequence[Lesson], scores: Sequence[Array]) -> Array:
    return (_counted(lessons, scores) > 0).mean(axis=1)


@torch.no_grad()
def _summary(network: _UNet, batches: Batches) -> dict[str, Array]:
    """Return the 1 x 1 kernel that gives the last layer's principal components where it doubts."""
    network.eval()
    rows, doubts = [], []
    for _ in range(8):
        logits, last = network(batches.draw()[0])
        rows.append(last.float().permute(0, 2, 3, 1).flatten(0, 2).cpu().numpy())
        doubts.append((-logits.amax(1).abs()).sigmoid().flatten().cpu().numpy())
    samples, doubt = np.concatenate(rows), np.concatenate(doubts) + 1e-9
    variances, axes = np.linalg.eigh(np.cov(samples.T, aweights=doubt))
    deviations = np.sqrt(np.maximum(variances[-SUMMARY:], 1e-3 * variances[-1] + 1e-12))
    kernel = axes[:, -SUMMARY:].T / deviations[:, None] * _SUMMARY_SPREAD / np.sqrt(SUMMARY)
    bias = -kernel @ np.average(samples, axis=0, weights=doubt)
    return {
        "summary.weight": kernel[:, :, None, None].astype(np.float32),
        "summary.bias": bias.astype(np.float32),
    }


def _add_enlarged(fine: torch.Tensor, coarse: torch.Tensor) -> torch.Tensor:
    return fine + functional.interpolate(coarse, scale_factor=2.0)


def _has_bfloat16() -> bool:
    """Whether the processor multiplies in bfloat16; imitating it would be slower than float32."""
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
