"""Volumes behind a URL, served on loopback by HTTP and by S3."""

import logging
import threading
import time
from collections import Counter
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import boto3
import numpy as np
import pytest
import tensorstore
import zarr
from moto.moto_server.werkzeug_app import create_backend_app
from numpy.testing import assert_array_equal
from werkzeug.serving import make_server

from segtransfer import InputError, open_image
from segtransfer.cli import main
from segtransfer.io import address
from segtransfer.model.segmenter import Segmenter

SECRET = "hunter2secret"


class Faults:
    """What a server does wrong. ``status`` gives a request's error, if it has one."""

    def __init__(self):
        self.asked, self.status = Counter(), lambda path: None

    def of(self, path):
        path = path.partition("?")[0]
        self.asked[path] += 1
        time.sleep(0.005)
        return self.status(path)

    def chunks(self, level="0"):
        return [n for path, n in self.asked.items() if f"/{level}/c/" in path]


@contextmanager
def running(server):
    thread = threading.Thread(target=server.serve_forever)
    thread.start()
    try:
        yield f"127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()
        thread.join()


@pytest.fixture
def faults(tmp_path, monkeypatch, em):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(address._RETRIES, "initial_delay", "1ms")
    monkeypatch.setitem(address._RETRIES, "max_delay", "5ms")
    address.shared_context.cache_clear()
    group = zarr.open_group("served/a.ome.zarr", mode="w")
    group.create_array("0", data=em.pixels, chunks=(10, 32, 32), dimension_names=list("zyx"))
    axes = [{"name": name, "type": "space", "unit": "nanometer"} for name in "zyx"]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": em.spacing}]}
    group.attrs["ome"] = {"version": "0.5", "multiscales": [{"axes": axes, "datasets": [level]}]}
    yield Faults()
    address.shared_context.cache_clear()


@pytest.fixture
def http(faults, tmp_path):
    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if status := faults.of(self.path):
                return self.send_error(status)
            return super().do_GET()

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    handler = partial(Handler, directory=tmp_path / "served")
    with running(Server(("127.0.0.1", 0), handler)) as host:
        yield f"http://user:{SECRET}@{host}/a.ome.zarr?signature={SECRET}"


@pytest.fixture
def s3(faults, monkeypatch, tmp_path):
    buckets = create_backend_app("s3")

    def app(request, respond):
        if status := faults.of(request["PATH_INFO"]):
            respond(f"{status} Error", [])
            return [b""]
        return buckets(request, respond)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    with running(make_server("127.0.0.1", 0, app, threaded=True)) as host:
        settings = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": SECRET, "REGION": "us-east-1"}
        settings |= {"ENDPOINT_URL": f"http://{host}", "EC2_METADATA_DISABLED": "true"}
        for name, value in settings.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        client, bucket = boto3.client("s3"), tmp_path.name.lower().replace("_", "-")[-30:] + "b"
        client.create_bucket(Bucket=(bucket := bucket.strip("-")))
        for file in (file for file in Path("served").rglob("*") if file.is_file()):
            key = file.relative_to("served").as_posix()
            client.put_object(Bucket=bucket, Key=key, Body=file.read_bytes())
        client.close()
        faults.asked.clear()
        yield f"s3://{bucket}/a.ome.zarr"


@pytest.fixture(params=["http", "s3"])
def url(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def expected(em, em_model):
    return em.mask(em_model)


def test_a_remote_mask_is_the_local_one_and_no_chunk_is_fetched_often(
    url, faults, em_model, expected
):
    em_model.segment_to_file(url, "mask.ome.zarr", table="objects.csv")
    assert_array_equal(open_image("mask.ome.zarr"), expected)
    assert len(faults.chunks()) == 75
    assert np.mean(faults.chunks()) <= 2


def test_passing_errors_are_retried(url, faults, em):
    faults.status = lambda path: 503 if faults.asked[path] < 3 else None
    assert_array_equal(open_image(url), em.pixels)


@pytest.mark.parametrize("status", [403, 500])
def test_a_failed_fetch_is_an_error_and_never_an_empty_chunk(url, faults, status):
    faults.status = lambda path: status if path.endswith("/c/1/2/2") else None
    with pytest.raises(InputError, match=r"Cannot read .*a\.ome\.zarr") as caught:
        np.asarray(open_image(url))
    assert SECRET not in str(caught.value)
    assert max(faults.chunks()) < 10


def test_a_job_that_lost_its_server_is_resumed(url, faults, em_model, expected, monkeypatch):
    monkeypatch.setattr(Segmenter, "tile_shape", (30, 64, 64))
    monkeypatch.setattr(address, "CHUNK_CACHE_BYTES", 0)  # so that each tile needs the server

    def drop(stage, done, total):
        if stage == "Segmenting" and done >= 2:
            faults.status = lambda path: 503

    with pytest.raises(InputError, match="run again"):
        em_model.segment_to_file(url, "mask.tif", workers=1, progress=drop)
    assert not Path("mask.tif").exists()
    faults.status = lambda path: None
    summary = em_model.segment_to_file(url, "mask.tif")
    assert summary.tiles_reused >= 2 and summary.tiles_computed >= 1
    assert_array_equal(open_image("mask.tif"), expected)


def test_no_secret_is_in_an_output_a_model_or_a_message(http, em, em_reference, capsys, caplog):
    caplog.set_level(logging.DEBUG, "segtransfer")
    em_reference.save("reference.model")
    rows = [",".join(map(str, click)) for click in em.clicks()]
    Path("clicks.csv").write_text("\n".join(["z,y,x,label", *rows]))
    for command in (
        ["info", http],
        ["adapt", "reference.model", http, "--clicks", "clicks.csv", "-o", "own.model"],
        ["suggest", "own.model", http, "-o", "next.csv"],
        ["segment", "own.model", http, "-o", "mask.ome.zarr", "--table", "objects.csv"],
        ["measure", "mask.ome.zarr", "--image", http, "--table", "measured.csv"],
        ["batch", "own.model", http, "-o", "all"],
        ["info", "own.model"],
    ):
        assert not main(command), capsys.readouterr().err
    assert main(["info", http.replace("a.ome", "absent.ome")])
    said = "".join(capsys.readouterr()) + caplog.text
    assert "absent.ome.zarr" in said and SECRET not in said
    for file in Path().rglob("*"):
        assert SECRET not in str(file)
        assert not file.is_file() or SECRET.encode() not in file.read_bytes(), file


@pytest.mark.parametrize("driver", ["n5", "neuroglancer_precomputed"])
def test_other_stores_are_read_from_a_server(http, em, driver):
    values = em.pixels.T if driver == "n5" else em.pixels.T[..., None]
    spec = {"driver": driver, "kvstore": {"driver": "file", "path": "served/b/"}}
    store = tensorstore.open(spec, create=True, dtype=values.dtype, shape=values.shape).result()
    store.write(values).result()
    assert_array_equal(open_image(http.replace("a.ome.zarr", "b")), em.pixels)


def test_the_coarsest_level_that_is_fine_enough_is_read(http, em, em_model):
    group = zarr.open_group("served/a.ome.zarr")
    fine = em.pixels.repeat(2, 1).repeat(2, 2)
    for name, values in (("0", fine), ("1", em.pixels[:, ::-1])):
        group.create_array(name, data=values, chunks=(10, 32, 32), overwrite=True)
    about = group.attrs["ome"]
    (coarse,) = about["multiscales"][0]["datasets"]
    scale = {"type": "scale", "scale": np.divide(em.spacing, (1, 2, 2)).tolist()}
    levels = [{"path": "0", "coordinateTransformations": [scale]}, coarse | {"path": "1"}]
    about["multiscales"][0] |= {"datasets": levels, "type": "mean"}
    group.attrs["ome"] = about
    mask = em_model.segment(http).compute()
    assert mask.shape == fine.shape
    # Only the coarse level is upside down, which shows where the mask came from.
    found, expected = mask[:, ::-2, ::2] > 0, em.mask(em_model) > 0
    assert (found & expected).sum() / (found | expected).sum() > 0.85


def test_an_output_goes_to_s3_with_its_metadata_last(s3, faults, em_model, expected):
    output = s3.replace("a.ome", "mask.ome")
    with pytest.raises(InputError, match="work_dir="):
        em_model.segment_to_file(s3, output)
    faults.status = lambda path: 500 if "mask.ome.zarr/0/c" in path else None
    with pytest.raises(InputError, match="Cannot write"):
        em_model.segment_to_file(s3, output, work_dir="work")
    faults.status = lambda path: None
    with pytest.raises(InputError, match="There is no"):
        open_image(output)
    em_model.segment_to_file(s3, output, work_dir="work")
    assert_array_equal(open_image(output), expected)
    with pytest.raises(InputError, match="overwrite"):
        em_model.segment_to_file(s3, output, work_dir="other", threshold=0.9)


def test_data_of_others_on_s3_is_never_replaced(s3, em, em_model):
    with pytest.raises(InputError, match="did not write"):
        em_model.segment_to_file(em.open(), s3, work_dir="work", overwrite=True)
    assert_array_equal(open_image(s3), em.pixels)
