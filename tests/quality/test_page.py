"""The page of points, in headless Chromium."""

import io
import os
import shutil

import numpy as np
import pandas as pd
import PIL.Image
import pytest
import tifffile
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.ui import WebDriverWait

from segtransfer import audit, load_model, open_image, train
from segtransfer.cli import main

QUIET = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"


@pytest.fixture
def browser(tmp_path, monkeypatch):
    programs = shutil.which("chromium"), shutil.which("chromedriver")
    if None in programs and not os.environ.get("SEGTRANSFER_REQUIRE_GUI"):
        pytest.skip("chromium and chromedriver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = programs[0]
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in (*QUIET.split(), "disable-component-update", *["no-sandbox"] * is_root):
        options.add_argument(f"--{flag}")
    options.add_experimental_option("prefs", {"download.default_directory": str(tmp_path)})
    monkeypatch.chdir(tmp_path)
    with webdriver.Chrome(options, webdriver.ChromeService(programs[1])) as driver:
        driver.set_window_size(1366, 768)
        yield driver
        assert driver.get_log("browser") == []


def press(browser, *keys):
    ActionChains(browser, duration=0).send_keys(*keys).perform()


def text(browser, name):
    return browser.find_element("id", name).text


def view(browser):
    WebDriverWait(browser, 20).until(lambda b: b.execute_script("return picture.complete"))
    shot = browser.find_element("id", "view").screenshot_as_png
    return np.asarray(PIL.Image.open(io.BytesIO(shot)).convert("L"))


def download(browser, path):
    press(browser, "d")
    WebDriverWait(browser, 20).until(lambda _: path.exists() and path.stat().st_size)
    return pd.read_csv(path)


def test_from_suggestions_to_clicks_that_adapt_takes(browser, em, em_model, tmp_path):
    name = "=a, &lt; 'ü'.tif"
    tifffile.imwrite(name, em.pixels)
    em_model.save("m.model")
    assert main(["suggest", "m.model", name, "--spacing", "10nm", "-n", "4", "-o", "p.html"]) == 0
    browser.get((tmp_path / "p.html").as_uri())
    assert text(browser, "where").startswith(name)
    views = [view(browser)]
    for key in ("+", Keys.DOWN if "z = 0," in text(browser, "where") else Keys.UP):
        press(browser, key)
        views.append(view(browser))
    assert "showing z" in text(browser, "where")
    assert (views[0] != views[1]).mean() > 0.1 < (views[1] != views[2]).mean()
    press(browser, "1", "7", "s", "1", "u")
    assert text(browser, "title") == "Point 3 of 4"
    browser.refresh()
    assert text(browser, "status").startswith("1 answered, 1 skipped")
    browser.find_element("css selector", "[data-label='0']").click()
    press(browser, "1")
    assert "That was all" in text(browser, "status")
    assert download(browser, tmp_path / "p.csv")["label"].fillna(-1).tolist() == [1, -1, 0, 1]
    assert (
        main(["adapt", "m.model", name, "--spacing", "10nm", "--clicks", "p.csv", "-o", "n.model"])
        == 0
    )
    assert len(load_model("n.model").clicks(name)) == len(em_model.clicks(name)) + 3


def test_an_audit_answered_from_what_the_page_shows(browser, tmp_path):
    squares = np.kron(np.random.default_rng(0).random((40, 40)) < 0.3, np.ones((3, 3), bool))
    image = open_image(np.where(squares, 0, 255).astype(np.uint8))
    model = train(image, squares, "ridges", classes=["</script><b>"], scale=1)
    points = audit(model, image, n=20, output="a.html")
    browser.get((tmp_path / "a.html").as_uri())
    assert "</script><b>" in browser.find_element("css selector", "[data-label='1']").text
    press(browser, "++++")
    for _ in range(20):
        shown = view(browser)
        press(browser, "1" if shown[len(shown) // 2, len(shown) // 2] < 128 else "0")
    table = download(browser, tmp_path / "a.csv")
    assert table["label"].tolist() == squares[points["y"], points["x"]].tolist()
    assert audit(model, image, answers="a.csv")["points"] == 20
