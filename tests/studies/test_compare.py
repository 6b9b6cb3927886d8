"""Comparisons: their statistics, the tables that they take, and what they write."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from segtransfer import InputError, compare
from segtransfer.cli import main
from segtransfer.studies import observations
from segtransfer.studies.differences import difference, holm


def experiments(count, effect=0.0, groups=("treated", "control"), seed=0):
    """Four animals a group, with 1 to 4 images of 3 to 60 objects. Each column is an experiment."""
    random, parts = np.random.default_rng(seed), []
    for number in range(4 * len(groups)):
        group, own = groups[number // 4], random.normal(0, 1, count)
        for image in range(random.integers(1, 5)):
            values = own + random.normal(0, 0.5, count) + effect * (group == "treated")
            values = values + random.lognormal(0, 0.8, (random.integers(3, 60), count))
            keys = {"image": f"i{number}_{image}", "animal": f"m{number}", "group": group}
            parts.append(
                pd.DataFrame(values).add_prefix("v").join(pd.DataFrame(keys, range(len(values))))
            )
    return pd.concat(parts, ignore_index=True)


def test_false_differences_stay_at_5_per_cent_with_the_power_of_welchs_test():
    objects = experiments(200, effect=2)
    table = compare(objects).table
    means = objects.drop(columns="image").groupby(["group", "animal"]).mean()
    welch = stats.ttest_ind(means.loc["treated"], means.loc["control"], equal_var=False)
    np.testing.assert_allclose(table["p"], welch.pvalue)
    assert 0.92 <= ((table["low"] < 2) & (table["high"] > 2)).mean() <= 0.99


def test_partly_paired_units_keep_the_level():
    random, found = np.random.default_rng(0), []
    for _ in range(300):
        animals = random.normal(0, 2, 8)
        a, b = (pd.Series(animals + random.normal(0, 1, 8)) for _ in "ab")
        found.append(difference(a[:6], b[2:]))
    assert "overlapping" in found[0]["test"]
    assert 0.02 <= np.mean([row["p"] < 0.05 for row in found]) <= 0.08


def test_units_in_both_groups_are_paired_unless_told_not():
    objects = pd.DataFrame(
        {"patient": [1, 2, 3] * 2, "side": list("lllrrr"), "v": [1, 5, 9, 2, 6.2, 9.9]}
    )
    paired, unpaired = (compare(objects, by="side", paired=p).table.iloc[0] for p in (True, False))
    assert paired["p"] == pytest.approx(stats.ttest_rel([2, 6.2, 9.9], [1, 5, 9]).pvalue)
    assert (paired["pairs"], unpaired["pairs"]) == (3, 0) and unpaired["p"] > 0.5


def test_several_groups_and_classes_are_adjusted_together():
    objects = experiments(2, groups=("high", "WT", "low"))
    result = compare(objects.assign(**{"class": np.resize(["mito", "er"], len(objects))}))
    assert len(result.table) == 8 and set(result.table["reference"]) == {"WT"}
    assert result.table["p_holm"].min() == pytest.approx(min(8 * result.table["p"].min(), 1))
    np.testing.assert_allclose(
        holm(np.array([0.04, np.nan, 0.01, 0.03])), [0.06, np.nan, 0.03, 0.06]
    )


def test_one_animal_is_described_but_not_tested(tmp_path, capsys):
    experiments(1).query("animal >= 'm3'").to_csv(tmp_path / "t.csv")
    assert main(["compare", str(tmp_path / "t.csv"), "--json"]) == 0
    out, err = capsys.readouterr()
    (row,) = json.loads(out)["comparisons"]
    assert [row[key] for key in ("low", "high", "p", "units")] == [None, None, None, 1]
    assert row["difference"] is not None and "not tested" in err
    assert "no test was made" in json.loads(out)["methods"]


def test_a_table_from_a_european_spreadsheet_joins_its_sheet(tmp_path):
    objects = experiments(1).rename(columns={"v0": "aire µm²"})
    sheet = objects[["image", "animal", "group"]].drop_duplicates()
    table = objects.drop(columns=["animal", "group"])
    table.to_csv(tmp_path / "t.csv", sep=";", decimal=",", encoding="cp1252")
    pd.testing.assert_frame_equal(compare(tmp_path / "t.csv", sheet).table, compare(objects).table)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"unit": "image"}, "not independent"),
        ({}, {"unit": "mouse"}, "no column 'mouse'"),
        ({}, {"measures": ["size"]}, "no measure 'size'.*v0"),
        ({}, {"reference": "sham"}, "no group 'sham'"),
        ({}, {"answers": "a.csv"}, "folder"),
        ({"group": "Control"}, {}, "Spell each in one way"),
        ({"animal": None}, {}, "no animal: i0_0"),
        ({"v0": "1,234"}, {"measures": "v0"}, "'1,234' as v0"),
    ],
)
def test_mistakes_are_named(change, options, message):
    objects = experiments(1).astype(object)
    for column, value in change.items():
        objects.loc[0, column] = value
    with pytest.raises(InputError, match=message):
        compare(objects, **options)


def test_whole_objects_are_weighted_to_give_the_true_mean_size():
    random, length = np.random.default_rng(0), 100
    sizes, starts = random.choice([5, 50], 40_000), random.integers(-50, length, 40_000)
    is_whole = (starts > 0) & (starts + sizes < length)
    objects = pd.DataFrame(
        {"touches_border": ~is_whole, "bbox_x_start": starts, "bbox_x_stop": starts + sizes}
    )
    table = observations._Table(objects, [])
    weights = observations._whole_object_weights(
        table, objects, np.tile([1, 1, 1, length], (len(sizes), 1))
    )
    assert sizes[is_whole].mean() < 22
    assert np.average(sizes, weights=weights) == pytest.approx(27.5, rel=0.02)


def test_the_page_its_files_and_its_methods(study):
    sheet = pd.read_csv("samples.csv").assign(animal=list("aabbccdd"))
    result = compare("out", sheet, measures=["density", "area_px2"], output="c.html")
    summary = pd.read_csv("out/summary.csv").set_index("name")
    assert result.units["value"][0] == pytest.approx(
        summary["density"][["sharp0", "sharp1"]].mean()
    )
    assert (
        result.table["reference_objects"][0] == summary.query("group == 'control'")["objects"].sum()
    )
    assert Path("c_density.pdf").read_bytes().startswith(b"%PDF")
    assert "&lt;b&gt;flou" in Path("c_area_px2.svg").read_text("utf-8")
    assert pd.read_csv("c_comparisons.csv")["p"].tolist() == pytest.approx(
        result.table["p"].tolist()
    )
    for claim in ("8 images", "recipe ridges", "dense labels", "n = 2", "Welch", "all 2 tests"):
        assert claim in result.methods
    assert not re.search(r"\b(audit|click|split|edited|paired)", result.methods)
    with pytest.raises(InputError, match="exists"):
        compare("out", output="c.html")
