"""The programs in examples/, run as the manual says."""

import sys

from broker import Broker

REPLIES = ["keel -> KEEL", "mast -> MAST", "rudder -> RUDDER"]
INVOICES = ["invoice for order 1", "invoice for order 2", "invoice for order 3"]


def java(broker: Broker, program: str) -> list[str]:
    output = broker.maven("examples/java", "-q", "compile", "exec:java", f"-Dexec.mainClass={program}")
    # Debian's Maven resets the terminal's colours even in batch mode.
    return output.replace("\x1b[0m", "").splitlines()


def python(broker: Broker, program: str) -> list[str]:
    return broker.run(sys.executable, f"examples/python/{program}").splitlines()


def test_java_request_reply(broker: Broker) -> None:
    assert java(broker, "RequestReply") == REPLIES


def test_java_worker(broker: Broker) -> None:
    assert java(broker, "Worker") == INVOICES
    assert (broker.browse("ORDERS"), broker.browse("INVOICES")) == ([], INVOICES)


def test_python_request_reply(broker: Broker) -> None:
    assert python(broker, "request_reply.py") == REPLIES
    assert broker.browse("SHOUT.REQUESTS") == []


def test_python_worker(broker: Broker) -> None:
    assert python(broker, "worker.py") == INVOICES
    assert (broker.browse("ORDERS"), broker.browse("INVOICES")) == ([], INVOICES)


def test_node_send_and_receive(broker: Broker) -> None:
    assert broker.run("node", "examples/node/send.js", "hello", "world") == "stored\nstored\n"
    assert broker.run("node", "examples/node/receive.js") == "hello\nworld\n"
    assert broker.browse("GREETINGS") == []
