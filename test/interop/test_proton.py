"""Qpid Proton for Python. Unlike JMS, it leaves a transaction's deliveries for the broker to settle."""

import time
import uuid
from collections.abc import Iterator

import pytest
from broker import Broker
from proton import Condition, Delivery, Event, Message, Timeout, int32, symbol, timestamp, ulong
from proton.handlers import TransactionHandler
from proton.reactor import Container, Copy, DurableSubscription, Selector
from proton.utils import BlockingConnection, BlockingReceiver, BlockingSender, ConnectionClosed, LinkDetached


def connect(broker: Broker, client_id: str = "") -> BlockingConnection:
    container = Container()
    container.container_id = client_id or str(uuid.uuid4())
    return BlockingConnection(broker.url, timeout=20, container=container)


def subscribe(connection: BlockingConnection) -> BlockingReceiver:
    return connection.create_receiver("topic://prices/#", name="audit", options=DurableSubscription())


@pytest.fixture
def connection(broker: Broker) -> Iterator[BlockingConnection]:
    opened = connect(broker)
    yield opened
    opened.close()


class Work(TransactionHandler):
    """One transaction, with calls that wait for the broker's answer."""

    def __init__(self, connection: BlockingConnection) -> None:
        self.connection = connection
        self.state = "declaring"
        self.transaction = connection.container.declare_transaction(connection.conn, handler=self)
        connection.wait(lambda: self.state == "open")

    def on_transaction_declared(self, event: Event) -> None:
        self.state = "open"

    def on_transaction_committed(self, event: Event) -> None:
        self.state = "committed"

    def on_transaction_aborted(self, event: Event) -> None:
        self.state = "aborted"

    def on_transaction_commit_failed(self, event: Event) -> None:
        self.state = "failed"

    def send(self, sender: BlockingSender, body: str) -> None:
        delivery = self.transaction.send(sender.link, Message(durable=True, body=body))
        self.connection.wait(lambda: delivery.remote_state)

    def take(self, receiver: BlockingReceiver) -> Message:
        message = receiver.receive()
        self.taken = receiver.fetcher.unsettled.popleft()
        self.transaction.accept(self.taken)
        return message

    def end(self, commit: bool) -> str:
        self.transaction.discharge(not commit)
        self.connection.wait(lambda: self.state != "open")
        return self.state


def test_sends_are_invisible_until_commit(broker: Broker, connection: BlockingConnection) -> None:
    sender = connection.create_sender("Q")
    kept, dropped = Work(connection), Work(connection)
    kept.send(sender, "kept")
    dropped.send(sender, "dropped")
    assert broker.browse("Q") == []
    assert (dropped.end(commit=False), kept.end(commit=True)) == ("aborted", "committed")
    assert broker.browse("Q") == ["kept"]


def test_commit_settles_what_was_taken(broker: Broker, connection: BlockingConnection) -> None:
    broker.put("Q", "a")
    work = Work(connection)
    assert work.take(connection.create_receiver("Q")).body == "a"
    assert work.end(commit=True) == "committed"
    connection.wait(lambda: work.taken.settled)
    connection.close()
    assert broker.browse("Q") == []


def test_each_abort_counts_once_towards_the_backout_queue(
    broker: Broker, connection: BlockingConnection
) -> None:
    broker.mqsc("DEFINE QLOCAL(BAD)\nDEFINE QLOCAL(Q) BOTHRESH(3) BOQNAME(BAD)")
    broker.put("Q", "poison")
    receiver = connection.create_receiver("Q")
    for earlier in range(3):
        work = Work(connection)
        assert work.take(receiver).delivery_count == earlier
        assert work.end(commit=False) == "aborted"
    assert connection.create_receiver("BAD").receive().body == "poison"


def test_failed_send_fails_the_commit(broker: Broker, connection: BlockingConnection) -> None:
    broker.mqsc("DEFINE QLOCAL(FULL) MAXDEPTH(1)")
    broker.put("FULL", "filler")
    broker.put("Q", "order")
    receiver = connection.create_receiver("Q")
    work = Work(connection)
    work.take(receiver)
    work.send(connection.create_sender("FULL"), "invoice")
    assert work.end(commit=True) == "failed"
    assert receiver.receive().body == "order"
    assert broker.browse("FULL") == ["filler"]


def test_closing_the_connection_rolls_back(broker: Broker, connection: BlockingConnection) -> None:
    broker.put("IN", "order")
    quitter = connect(broker)
    work = Work(quitter)
    work.take(quitter.create_receiver("IN"))
    work.send(quitter.create_sender("OUT"), "invoice")
    quitter.close()
    assert connection.create_receiver("IN").receive().delivery_count == 1
    assert broker.browse("OUT") == []


def test_refused_send_has_a_reason_and_keeps_the_link(broker: Broker, connection: BlockingConnection) -> None:
    broker.mqsc("DEFINE QLOCAL(Q) MAXDEPTH(1)")
    broker.put("Q", "filler")
    sender = connection.create_sender("Q")
    refused = sender.send(Message(body="too many"), error_states=[])
    assert refused.remote_state == Delivery.REJECTED
    assert "2053" in refused.remote.condition.description
    broker.mqsc("ALTER QLOCAL(Q) MAXDEPTH(2)")
    assert sender.send(Message(body="fits")).remote_state == Delivery.ACCEPTED


def test_outcomes(broker: Broker, connection: BlockingConnection) -> None:
    broker.mqsc("ALTER QMGR DEADQ(SYSTEM.DEAD.LETTER.QUEUE)")
    broker.put("Q", "a")
    receiver = connection.create_receiver("Q")
    assert receiver.receive().delivery_count == 0
    receiver.release(delivered=False)
    assert receiver.receive().delivery_count == 0
    receiver.fetcher.unsettled[0].local.failed = True
    receiver.release(delivered=True)
    assert receiver.receive().delivery_count == 1
    receiver.reject()
    assert connection.create_receiver("SYSTEM.DEAD.LETTER.QUEUE").receive().body == "a"


def test_a_dead_letter_has_the_consumers_words(broker: Broker, connection: BlockingConnection) -> None:
    broker.mqsc("DEFINE QLOCAL(BAD)\nDEFINE QLOCAL(Q) BOTHRESH(1) BOQNAME(BAD)")
    broker.put("Q", "a", "b", "c")
    receiver = connection.create_receiver("Q")
    receiver.receive()
    receiver.fetcher.unsettled[0].local.condition = Condition("app:invalid", "no such account")
    receiver.reject()
    for annotations in ({symbol("x-opt-keelq-words"): "timed out"}, {symbol("x-opt-step"): 3}):
        receiver.receive()
        receiver.fetcher.unsettled[0].local.failed = True
        receiver.fetcher.unsettled[0].local.annotations = annotations
        receiver.release(delivered=True)
    letters = connection.create_receiver("BAD", credit=3)
    words = [letters.receive().properties["keelq_dlq_words"] for _ in range(3)]
    assert words == ["app:invalid: no such account", "timed out", "x-opt-step=3"]


@pytest.mark.parametrize(
    "body",
    [
        None,
        "żółw",
        b"\x00\xff",
        [1, "a", [2.5]],
        {"k": {symbol("s"): ulong(7)}},
        uuid.UUID(int=1),
        bytes(3 << 20),
    ],
    ids=lambda body: type(body).__name__,
)
def test_message_comes_back_as_sent(connection: BlockingConnection, body: object) -> None:
    fields = {
        "body": body,
        "id": uuid.UUID(int=2),
        "correlation_id": b"\x01",
        "subject": "s",
        "group_id": "g",
        "priority": 7,
        "properties": {"int": int32(-1), "time": timestamp(5), "none": None},
    }
    connection.create_sender("Q").send(Message(durable=True, **fields))
    received = connection.create_receiver("Q").receive()
    assert {name: getattr(received, name) for name in fields} == fields


def test_selector_and_browser(broker: Broker, connection: BlockingConnection) -> None:
    sender = connection.create_sender("Q")
    for colour in ("red", "green", "blue"):
        sender.send(Message(body=colour, properties={"colour": colour}))
    selective = connection.create_receiver("Q", name="selective", options=Selector("colour = 'green'"))
    assert selective.receive().body == "green"
    selective.accept()

    browser = connection.create_receiver("Q", name="browser", options=Copy())
    assert [browser.receive().body, browser.receive().body] == ["red", "blue"]
    with pytest.raises(Timeout):
        browser.receive(timeout=0.2)
    connection.close()
    assert broker.browse("Q") == ["red", "blue"]


def test_bad_selector_refuses_the_link(connection: BlockingConnection) -> None:
    with pytest.raises(LinkDetached, match="2459"):
        connection.create_receiver("Q", options=Selector("colour = = 1")).receive()


def test_a_plain_message_follows_its_queue(broker: Broker) -> None:
    broker.mqsc("DEFINE QLOCAL(KEPT) DEFPSIST(YES) DEFPRTY(7)\nDEFINE QLOCAL(FLEETING) DEFPSIST(NO)")
    before = connect(broker)
    for queue in ("KEPT", "FLEETING"):
        sender = before.create_sender(queue)
        sender.send(Message(durable=True, priority=6, body="durable"))
        sender.send(Message(body="plain"))
        sender.send(Message(ttl=3600, body="with a lifetime"))
    before.close()
    broker.kill()
    broker.start()
    assert broker.browse("KEPT") == ["plain", "with a lifetime", "durable"]
    assert broker.browse("FLEETING") == ["durable"]


def test_priority_four_keeps_its_rank(broker: Broker, connection: BlockingConnection) -> None:
    sender = connection.create_sender("Q")
    for priority in (3, 4, 5):
        sender.send(Message(priority=priority, body=str(priority)))
    assert broker.browse("Q") == ["5", "4", "3"]


def test_modified_outcome_holds_a_message(broker: Broker, connection: BlockingConnection) -> None:
    broker.put("Q", "later", "now")
    receiver = connection.create_receiver("Q")
    receiver.receive()
    due = int(time.time() * 1000) + 500
    receiver.fetcher.unsettled[0].local.annotations = {symbol("x-opt-delivery-time"): timestamp(due)}
    receiver.release(delivered=True)
    assert [receiver.receive().body, receiver.receive().body] == ["now", "later"]
    assert time.time() * 1000 >= due


def test_durable_link_is_stolen(broker: Broker) -> None:
    old, new = connect(broker, "auditor"), connect(broker, "auditor")
    left = subscribe(old)
    old.create_sender("topic://prices/tea").send(Message(body="3.20"))
    left.receive()
    assert subscribe(new).receive().body == "3.20"
    with pytest.raises(LinkDetached, match="amqp:link:stolen"):
        left.receive()
    old.close()
    new.close()


def test_durable_subscription_survives_a_kill(broker: Broker) -> None:
    before = connect(broker, "auditor")
    subscribe(before)
    before.create_sender("topic://prices/tea").send(Message(durable=True, body="3.20"))
    before.close()
    broker.kill()
    broker.start()
    after = connect(broker, "auditor")
    assert subscribe(after).receive().body == "3.20"
    after.close()


def test_virtual_host_names_the_client_channel(broker: Broker) -> None:
    def join() -> BlockingSender:
        return BlockingConnection(broker.url, timeout=20, virtual_host="APP").create_sender("Q")

    broker.mqsc("DEFINE CHANNEL(APP) CHLTYPE(SVRCONN) MAXINST(1) MAXMSGL(100)")
    only = join()
    with pytest.raises(ConnectionClosed, match="MAXINST"):
        join()
    refused = only.send(Message(body=bytes(3 << 20)), error_states=[])
    assert "2010" in str(refused.remote.condition)
    only.send(Message(body="small"))
    broker.mqsc("STOP CHANNEL(APP)")
    with pytest.raises(ConnectionClosed, match="stopped channel APP"):
        only.send(Message(body="late"))
    with pytest.raises(ConnectionClosed, match="STOPPED"):
        join()
    assert broker.browse("Q") == ["small"]
