"""A real S3 server, SeaweedFS, behind a relay that can be made to answer 503. All on loopback."""

import json
import multiprocessing
import os
import re
import select
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

from pyarrow import fs

from ruler_dist.core.environment import environment
from tests.runtime.rig import is_isolated, until

WEED = shutil.which("weed", path=f"{sys.prefix}/seaweed/bin{os.pathsep}{os.environ['PATH']}")
# The network is the tests' own, so the server's usual ports are free.
_PORT = 8333
_REFUSAL = b"HTTP/1.1 503 Slow Down\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
_FORK = multiprocessing.get_context("fork")


class Relay(ThreadingTCPServer):
    """It serves in a process of its own, since Arrow holds the GIL in some requests."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self._refused, self._until, self._seconds = (_FORK.Value("d", 0) for _ in range(3))
        self._method = _FORK.Array("c", 16)

    @property
    def refused(self):
        return self._refused.value

    def fail(self, seconds, method=""):
        """Refuse all requests for so long, from now or from the next one with this method."""
        self._seconds.value, self._method.value = seconds, method.encode()
        self._until.value = 0 if method else time.monotonic() + seconds

    def refuses(self, method):
        if method == self._method.value:
            self.fail(self._seconds.value)
        is_down = time.monotonic() < self._until.value
        self._refused.value += is_down
        return is_down


class _Handler(BaseRequestHandler):
    def handle(self):
        client = self.request
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", _PORT)) as store:
            for each in (client, store):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := (ready := select.select([client, store], [], [])[0][0]).recv(1 << 20):
                request = ready is client and re.match(rb"([A-Z]+) /", data)
                if request and self.server.refuses(request[1]):
                    return client.sendall(_REFUSAL)
                (store if ready is client else client).sendall(data)
        return None


@contextmanager
def s3_server(folder):
    """It has the bucket ``bank``, and processes that start meanwhile find it."""
    assert is_isolated()
    keys = {"accessKey": "tester", "secretKey": "very-secret"}
    user = {"name": "tester", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    options = ["-ip=127.0.0.1", "-master.volumeSizeLimitMB=16", "-s3.config=users.json"]
    process = subprocess.Popen(
        [WEED, "server", "-s3", "-dir=.", *options], cwd=folder, stderr=subprocess.DEVNULL
    )
    relay = Relay()
    serving = _FORK.Process(target=relay.serve_forever, daemon=True)
    serving.start()
    settings = {
        "AWS_ACCESS_KEY_ID": keys["accessKey"],
        "AWS_SECRET_ACCESS_KEY": keys["secretKey"],
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{relay.server_address[1]}",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }

    def make_bucket():
        with suppress(OSError):
            endpoint = f"http://127.0.0.1:{_PORT}"
            fs.S3FileSystem(endpoint_override=endpoint, allow_bucket_creation=True).create_dir(
                "bank"
            )
            return True

    try:
        with environment(settings):
            until(make_bucket, seconds=60)
            yield relay
    finally:
        serving.kill()
        relay.server_close()
        process.kill()
        process.wait()
