"""Model servers on loopback, for tests over real HTTP."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import sys
import time

# The path of a `tensorflow_model_server`, to run the contract against as well.
REAL_SERVER = os.environ.get("CRN_TF_SERVING")


class Server:
    def __init__(self, port, process):
        self.port, self.process = port, process

    def request(self, method, path, body=None, headers=None):
        """Return the status and the JSON of the reply."""
        if isinstance(body, dict):
            body = json.dumps(body)
        with contextlib.closing(
            http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        ) as connection:
            connection.request(method, path, body, headers or {})
            reply = connection.getresponse()
            return reply.status, json.load(reply)

    def wait_for(self, path):
        for _ in range(600):
            assert self.process.poll() is None, "the server stopped"
            with contextlib.suppress(ConnectionError):
                if self.request("GET", f"{path}/metadata")[0] == 200:
                    return
            time.sleep(0.1)
        raise TimeoutError(path)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def serving(folder, name, real=False):
    port = free_port()
    command = [
        sys.executable,
        "-m",
        "crn_keras",
        "serve",
        folder,
        f"--name={name}",
        f"--port={port}",
    ]
    if real:
        ports = [f"--rest_api_port={port}", f"--port={free_port()}"]
        command = [REAL_SERVER, *ports, f"--model_name={name}", f"--model_base_path={folder}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            server = Server(port, process)
            server.wait_for(f"/v1/models/{name}")
            yield server
        finally:
            process.terminate()
