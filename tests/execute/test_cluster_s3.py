"""A real S3 server, behind a proxy on loopback that fails when told to."""

import shutil
import threading
from collections import Counter
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import dkt
from tests.cluster_tools import assert_same, write_samples
from tests.data.test_s3 import SECRET, client, options  # noqa: F401

pytestmark = [
    pytest.mark.skipif(not shutil.which("minio"), reason="needs minio on PATH"),
    pytest.mark.usefixtures("client"),
]


class Proxy(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked[self.command, self.path] += 1
        fault = self.server.fault(self.path, self.server.asked[self.command, self.path])
        if fault == "hang up":
            return
        if fault == "busy":
            return self.send_error(503)
        upstream = HTTPConnection(self.server.upstream)
        upstream.request(self.command, self.path, headers=dict(self.headers))
        reply = upstream.getresponse()
        body = reply.read()
        upstream.close()
        self.send_response_only(reply.status)
        for header in reply.getheaders():
            self.send_header(*header)
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault == "cut short" else body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def proxy(request):
    direct = request.getfixturevalue("options")
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        server.upstream, server.asked = direct["endpoint_url"].removeprefix("http://"), Counter()
        server.urls = write_samples("s3://data/faults", 20_000, storage_options=direct)
        server.expected = dkt.mmd_test(*server.urls, storage_options=direct, rng=1)
        server.options = direct | {"endpoint_url": f"http://127.0.0.1:{server.server_port}"}
        server.options["config_kwargs"] = {"retries": {"total_max_attempts": 1}}
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("fault", ["busy", "hang up", "cut short"])
def test_errors_that_pass_leave_the_pvalue(proxy, fault):
    proxy.asked.clear()
    proxy.fault = lambda path, turn: fault if "/c/2/" in path and turn % 6 in (1, 2) else None
    assert_same(dkt.mmd_test(*proxy.urls, storage_options=proxy.options, rng=1), proxy.expected)
    assert proxy.asked["GET", "/data/faults/y.zarr/c/2/0"] >= 3


def test_an_error_that_lasts_names_the_chunk(proxy):
    proxy.fault = lambda path, _: "busy" if path.endswith("y.zarr/c/2/0") else None
    with pytest.raises(dkt.InputError, match="chunk c/2/0 of y") as caught:
        dkt.mmd_test(*proxy.urls, storage_options=proxy.options, rng=1)
    assert SECRET not in str(caught.value)
