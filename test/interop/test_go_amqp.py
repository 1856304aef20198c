"""The integration tests that ship with Azure's go-amqp."""

import re
from pathlib import Path

from broker import Broker

MODULE = "github.com/Azure/go-amqp"


def test_own_integration_tests(broker: Broker) -> None:
    go = ("go", "-C", "test/interop/go-amqp")
    source = Path(broker.run(*go, "list", "-f", "{{.Dir}}", MODULE).strip(), "integration_test.go")
    names = re.findall(r"^func (Test\w+)", source.read_text(), re.MULTILINE)
    assert len(names) == 17

    only = f"^({'|'.join(names)})$"
    output = broker.run(*go, "test", "-count=1", "-v", "-run", only, MODULE, AMQP_BROKER_ADDR=broker.url)

    assert "--- SKIP" not in output
    assert sorted(re.findall(r"^--- PASS: (\w+)", output, re.MULTILINE)) == sorted(names)
