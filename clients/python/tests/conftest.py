from pathlib import Path

import pytest


@pytest.fixture
def tao_schema():
    return Path(__file__).with_name("schema.toml")
