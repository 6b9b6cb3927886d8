"""Stores behind a plain web server on loopback, which lists nothing and knows no Range."""

import gzip
import threading
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import tensorstore
import zarr
from numpy.testing import assert_array_equal

from segtransfer import InputError, open_image
from segtransfer.io import address
from segtransfer.io.outputs.writers import write_image

STACK = np.random.default_rng(0).integers(1, 256, (6, 40, 300), np.uint8)


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.asked[self.path] += 1
        if self.server.asked[self.path] <= self.server.failures:
            return self.send_error(522, "Connection timed out")
        return super().do_GET()

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size, failures = 128, 0


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setitem(address._RETRIES, "initial_delay", "1ms")
    monkeypatch.setitem(address._RETRIES, "max_delay", "2ms")
    address.shared_context.cache_clear()
    with Server(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        server.asked, server.url = Counter(), f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()
    address.shared_context.cache_clear()


def write(path, values=STACK, version="0.4"):
    write_image(path, open_image(values), kind="image", ome_zarr_version=version)


def test_a_gateways_timeout_is_retried_and_then_named(tmp_path, server):
    write(tmp_path / "a.zarr")
    server.failures = 2
    assert_array_equal(open_image(f"{server.url}/a.zarr"), STACK)
    server.failures = 99
    with pytest.raises(InputError, match="HTTP 522"):
        open_image(f"{server.url}/a.zarr")


def test_a_server_without_range_requests_is_named_as_the_cause(tmp_path, server):
    write(tmp_path / "a.zarr", version="0.5")
    with pytest.raises(InputError, match="ignores Range requests"):
        open_image(f"{server.url}/a.zarr").read(np.s_[0:2, 0:9, 0:9])


@pytest.mark.parametrize(
    "attributes",
    [{"bioformats2raw.layout": 3}, {"well": {"images": [{"path": "0"}, {"path": "1"}]}}],
)
def test_several_images_are_listed(tmp_path, server, attributes):
    zarr.create_group(tmp_path / "a.zarr", zarr_format=2, attributes=attributes)
    write(tmp_path / "a.zarr/0.zarr"), write(tmp_path / "a.zarr/1.zarr", ~STACK)
    for name in "01":
        (tmp_path / f"a.zarr/{name}.zarr").rename(tmp_path / f"a.zarr/{name}")
    with pytest.raises(InputError, match="several images: 0, 1"):
        open_image(f"{server.url}/a.zarr")
    assert_array_equal(open_image(f"{server.url}/a.zarr", series=1), ~STACK)


@pytest.mark.parametrize("driver", ["zarr", "zarr3", "n5", "neuroglancer_precomputed"])
def test_a_store_without_chunks_is_an_error_and_one_with_few_is_not(tmp_path, server, driver):
    shape = (30, 30, 30, 1)[: 4 if "precomputed" in driver else 3]
    layout = tensorstore.ChunkLayout(chunk_shape=np.minimum(shape, 10).tolist())
    spec = {"driver": driver, "kvstore": f"file://{tmp_path}/a"}
    options = {"dtype": "uint8", "shape": shape, "chunk_layout": layout}
    store, corner = tensorstore.open(spec, create=True, **options).result(), np.s_[:2, :2, :2]
    for source in (f"{server.url}/a", tmp_path / "a"):
        with pytest.raises(InputError, match="no chunk"):
            open_image(source).read(corner)
    store[29, 15, 29] = 1
    for source in (f"{server.url}/a", tmp_path / "a"):
        assert not open_image(source).read(corner).any()


def test_a_copy_of_cloudvolumes_folder(tmp_path, server):
    spec = {"driver": "neuroglancer_precomputed", "kvstore": f"file://{tmp_path}/a"}
    values = STACK.T[..., None]
    tensorstore.open(spec, create=True, dtype="uint8", shape=values.shape).result()[...] = values
    for chunk in list(tmp_path.glob("a/*/*")):
        chunk.with_name(f"{chunk.name}.gz").write_bytes(gzip.compress(chunk.read_bytes()))
        chunk.unlink()
    assert_array_equal(open_image(f"{server.url}/a"), STACK)
