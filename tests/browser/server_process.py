"""`plantmap serve` in a process of its own, forked from one that has imported it and loaded its kernels."""

import json
import multiprocessing
import socket
from urllib.request import urlopen

from plantmap.app.cli import main
from tests.support.plant_fixtures import wait_until

SERVER_ZONE = "Europe/Berlin"

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.browser.server_preload"])


def run_command(*arguments):
    main(arguments)


class Server:
    def __init__(self, directory, port, *options):
        self.directory, self.port, self.options, self.url = directory, port, options, f"http://127.0.0.1:{port}"
        self.start()

    def start(self):
        arguments = ["serve", "--port", str(self.port), "--workspace", str(self.directory), *self.options]
        self.process = _CONTEXT.Process(target=run_command, args=arguments)
        self.process.start()
        wait_until(self._is_listening, timeout=600)  # a fresh install compiles first
        urlopen(f"{self.url}/assets/icon.svg", timeout=60).close()  # answered once start-up is complete

    def _is_listening(self):
        assert self.process.is_alive(), f"plantmap serve {' '.join(self.options)} did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self, *, crash=False):
        self.process.kill() if crash else self.process.terminate()
        self.process.join(timeout=60)
        assert not self.process.is_alive(), "plantmap serve did not stop"

    def get(self, path):
        with urlopen(self.url + path, timeout=60) as response:
            return json.load(response)
