"""The pytest fixture `tao`: a client of an empty `tao dev` that lasts for one test.

Define a fixture `tao_schema` that returns the path of your schema. The `tao` program is taken from
the folder in `TAO_BIN`, or else from the `PATH`.
"""

import os
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from .client import Client

_START_TIMEOUT_S = 60


@contextmanager
def serve(log: Path, program: str, *args: str) -> Iterator[tuple[str, "subprocess.Popen[bytes]"]]:
    """Runs one of tao's servers on loopback. Yields its address and its process."""
    command = [os.path.join(os.environ.get("TAO_BIN", ""), program), *args]
    # A variable such as TAO_DB must not lead a test to real data.
    clean = {name: value for name, value in os.environ.items() if not name.startswith("TAO_")}
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, env=clean)
    try:
        deadline = time.monotonic() + _START_TIMEOUT_S
        while not (found := re.search(r"listening on ([\d.]+:\d+)\s", log.read_text())):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{program} did not start: {log.read_text()}")
            time.sleep(0.02)
        yield found[1], process
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def tao_address(tao_schema: str | Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    """The address of the test's server, for an `AsyncClient`."""
    folder = tmp_path_factory.mktemp("tao")
    flags = [f"--schema={tao_schema}", f"--data-dir={folder}"]
    ports = ["--listen=127.0.0.1:0", "--admin=127.0.0.1:0"]
    with serve(folder / "log", "tao", "dev", *flags, *ports) as (address, _):
        yield address


@pytest.fixture
def tao(tao_address: str) -> Iterator[Client]:
    with Client(tao_address, timeout=_START_TIMEOUT_S) as client:
        yield client
