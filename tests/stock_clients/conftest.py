"""Servers for the tests of other people's clients. Needs the binaries in $TAO_BIN."""

import os
import re
import subprocess
import time
import urllib.request
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

BIN = Path(os.environ.get("TAO_BIN", "target/debug")).resolve()
SAMPLE = Path(__file__).parents[2] / "crates/tao-cli/src/sample.toml"
# A busy machine is not a failure.
PATIENT = {"TAO_PEER_TIMEOUT": "1m", "TAO_MAX_WAIT": "1m"}


@dataclass
class Server:
    process: subprocess.Popen
    log: str

    def port(self, announced_as):
        return re.search(announced_as + r" on (?:http://)?([\d.:]+)", self.log)[1]

    @property
    def address(self):
        return self.port("listening")


@pytest.fixture
def start(tmp_path):
    """Runs a server on free ports, and returns once it is ready."""

    def start(binary, *flags):
        log = tmp_path / f"{time.monotonic_ns()}.log"
        command = [BIN / binary, *flags, "--listen=127.0.0.1:0", "--admin=127.0.0.1:0"]
        with log.open("w") as out:
            process = subprocess.Popen(command, cwd=tmp_path, env=PATIENT, stdout=out, stderr=out)
        stack.callback(process.wait)
        stack.callback(process.kill)
        for _ in range(1200):
            server = Server(process, log.read_text())
            try:
                urllib.request.urlopen(f"http://{server.port('admin port')}/readyz").close()
                return server
            except (OSError, TypeError):
                assert process.poll() is None, server.log
                time.sleep(0.05)
        raise TimeoutError(binary)

    with ExitStack() as stack:
        yield start


@pytest.fixture
def followers(start):
    """Two followers of one leader, with the sample graph."""
    leader = start("tao-leader", "--db=sqlite://graph.db", f"--schema={SAMPLE}")
    followers = [start("tao-follower", f"--leader={leader.address}") for _ in range(2)]
    subprocess.run([BIN / "tao", "sample", f"--addr={followers[0].address}"], check=True)
    return followers
