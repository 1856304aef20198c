from collections.abc import Iterator
from pathlib import Path

import pytest
from broker import Broker


@pytest.fixture
def broker(tmp_path: Path) -> Iterator[Broker]:
    """A new queue manager for each test, which must also stop cleanly."""
    with Broker(tmp_path) as running:
        yield running
        running.show_output()
