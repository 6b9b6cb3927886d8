"""Every number says what it is, and every empty cell says why."""

import csv
from pathlib import Path

import numpy as np
import pytest

from segtransfer import measure, open_image
from segtransfer.measuring.kinds import column_measure, total_measure

RELEASED = Path(__file__).parents[1] / "released"


def scene(dims):
    """A fibre, a bar, a flat line and a lone dot of a third class."""
    y, x = np.ogrid[:60, :90]
    radius = np.hypot(y - 25, x - 25)
    classes = np.where(radius < 10, 2, radius < 16).astype(np.uint8)
    classes[10:14, 50:85], classes[50, 40:80], classes[30, 70] = 2, 2, 3
    return classes if dims == 2 else np.pad(np.stack([classes] * 5), ((3, 3), (0, 0), (0, 0)))


@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize("options", [{"ridges": True}, {"sheath": "a", "contact": "2px"}])
def test_numbers_scale_with_their_declared_power_and_empty_ones_have_reasons(dims, options):
    fine, coarse = (
        measure(
            scene(dims), image=open_image(scene(dims), spacing=size), classes="a,b,c", **options
        )
        for size in ("1um", "2um")
    )
    for name, totals in fine.totals["classes"].items():
        assert totals["why_empty"].keys() == {key for key in totals if totals[key] is None}
        for key in totals.keys() - {"why_empty", *totals["why_empty"]}:
            factor = 2.0 ** total_measure(key, dims, "um").power
            assert coarse.totals["classes"][name][key] == pytest.approx(factor * totals[key]), key
    for table, scaled in ((fine.table, coarse.table), (fine.segments or {}, coarse.segments)):
        for name in (name for name, values in table.items() if values.dtype.kind == "f"):
            expected = table[name] * 2.0 ** column_measure(name).power
            assert scaled[name] == pytest.approx(expected, nan_ok=True, abs=1e-6), name
            named = [
                name in why.replace(":", ",").replace(",", "").split() for why in table["why_empty"]
            ]
            assert named == np.isnan(table[name]).tolist(), name


def test_the_columns_of_released_tables_are_known_and_those_of_other_programs_are_not():
    tables = list(RELEASED.rglob("*_objects.csv")) + list(RELEASED.glob("*/work/objects.csv"))
    assert len(tables) > 2
    for path in tables:
        header = next(csv.reader(path.read_text("utf-8-sig").splitlines()))
        assert [name for name in header if column_measure(name) is None] == []
    assert [column_measure(name) for name in ("area", "cage", "X", "weight_um")] == [None] * 4
    assert column_measure("pixels").is_in_pixels and not column_measure("area_um2").is_in_pixels
