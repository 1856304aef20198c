"""Runs the Node tests in rhea/."""

import re

from broker import Broker


def test_rhea(broker: Broker) -> None:
    output = broker.run(
        "node", "--test", "--test-reporter=tap", "--test-timeout=60000", "test/interop/rhea/rhea.test.mjs"
    )
    assert re.search(r"^# pass [1-9]", output, re.MULTILINE), output
    assert "# skipped 0" in output
