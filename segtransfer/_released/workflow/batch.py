"""``run_batch`` as it took its settings: in one object."""

from collections.abc import Sequence
from typing import Any

from segtransfer._types import PathLike
from segtransfer.batch import run
from segtransfer.batch.inputs import BatchInput
from segtransfer.batch.item import BatchSettings
from segtransfer.batch.report import Outcome
from segtransfer.batch.run import REPORT, SUMMARY
from segtransfer.model.model import Model

__all__ = ["REPORT", "SUMMARY", "run_batch"]


def run_batch(
    model: Model,
    inputs: Sequence[BatchInput],
    folder: PathLike,
    settings: BatchSettings | None = None,
    **resources: Any,
) -> list[Outcome]:
    options = dict(vars(settings or BatchSettings()))
    options |= dict.fromkeys(options.pop("extras"), True) | {"format": options.pop("extension")}
    options |= {**options.pop("choices"), **options.pop("opening")}
    del options["within"]
    return run.run_batch(model, inputs, folder, **options, **resources)
