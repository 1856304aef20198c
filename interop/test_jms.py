"""Runs the JUnit tests and the token ring in jms/."""

import re

from broker import Broker
from ring import PROJECT, token_ring

KILLS = 50


def test_qpid_jms_and_spring(broker: Broker) -> None:
    output = broker.maven(PROJECT, "test")
    assert re.search(r"Tests run: [1-9]\d*, Failures: 0, Errors: 0, Skipped: 0$", output, re.MULTILINE), (
        output
    )


def test_token_ring_survives_kills(broker: Broker) -> None:
    with token_ring(broker.env()) as ring:
        for _ in range(KILLS):
            ring.await_commits()
            broker.kill()
            broker.start()
