"""A requester and a responder that carry on through the restarts of their queue managers.

All their work is in transactions, and no queue has a duplicate window, which would hide a channel's fault.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from proton import ConnectionException, Event, Message, Sender, Timeout
from proton.handlers import TransactionHandler
from proton.reactor import Transaction
from proton.utils import BlockingConnection, BlockingReceiver

BATCH = 10
# The requester keeps this many requests on their way.
AHEAD = 80


class Outcome(TransactionHandler):
    declared = committed = False

    def on_transaction_declared(self, event: Event) -> None:
        self.declared = True

    def on_transaction_committed(self, event: Event) -> None:
        self.committed = True

    def on_transaction_commit_failed(self, event: Event) -> None:
        raise RuntimeError(f"a commit was refused: {event.delivery and event.delivery.remote.condition}")


@contextmanager
def transaction(connection: BlockingConnection) -> Iterator[Transaction]:
    outcome = Outcome()
    assert connection.conn
    begun = connection.container.declare_transaction(connection.conn, outcome, settle_before_discharge=True)
    connection.wait(lambda: outcome.declared)
    yield begun
    begun.commit()
    connection.wait(lambda: outcome.committed)


def sender_to_anywhere(connection: BlockingConnection) -> Sender:
    link = connection.create_sender(None).link
    assert isinstance(link, Sender)
    return link


def take(receiver: BlockingReceiver, within: Transaction) -> Message:
    assert receiver.fetcher
    message = receiver.receive()
    within.accept(receiver.fetcher.unsettled.popleft())
    return message


def has_message(receiver: BlockingReceiver, wait: float = 0) -> bool:
    fetcher = receiver.fetcher
    assert fetcher
    if wait:
        with suppress(Timeout):
            receiver.connection.wait(lambda: bool(fetcher.has_message), timeout=wait)
    return bool(fetcher.has_message)


class Program(threading.Thread):
    """Connects again whenever its connection is lost. Any other error ends it."""

    def __init__(self, connect: Callable[[], BlockingConnection]) -> None:
        super().__init__(daemon=True)
        self.connect, self.ending = connect, False

    def run(self) -> None:
        while not self.ending:
            try:
                connection = self.connect()
                try:
                    self.work(connection)
                finally:
                    connection.close()
            except ConnectionException:
                time.sleep(0.02)

    def end(self) -> None:
        self.ending = True
        self.join()

    def work(self, connection: BlockingConnection) -> None:
        raise NotImplementedError


class Responder(Program):
    """Sends each request's body back, and in the same commit notes it on SERVED."""

    served = 0

    def work(self, connection: BlockingConnection) -> None:
        requests = connection.create_receiver("REQUESTS", credit=BATCH)
        anywhere = sender_to_anywhere(connection)
        while not self.ending:
            if not has_message(requests, wait=0.1):
                continue
            with transaction(connection) as unit:
                while has_message(requests):
                    request = take(requests, unit)
                    for address in request.reply_to, "SERVED":
                        unit.send(anywhere, Message(request.body, address=address, durable=True))
            self.served = int(str(request.body).split()[0]) + 1


class Requester(Program):
    """Sends "0 REPLIES", "1 TEMPORARY", "2 REPLIES" and so on: a number, and the queue for the reply.

    The next number is a message on NEXT, which is replaced in the same commit. So it never resends.
    """

    def __init__(self, connect: Callable[[], BlockingConnection], responder: Responder) -> None:
        super().__init__(connect)
        self.responder, self.ahead, self.sent = responder, AHEAD, 0
        self.temporary, self.finishing, self.finished = "", False, False
        self.replies: dict[str, list[str]] = {}  # by temporary queue

    def work(self, connection: BlockingConnection) -> None:
        counter = connection.create_receiver("NEXT", credit=1)
        anywhere = sender_to_anywhere(connection)
        replies = connection.create_receiver(None, dynamic=True, credit=AHEAD)
        temporary = replies.remote_source.address
        assert temporary not in self.replies, "a late reply could reach another connection's queue"
        self.replies[temporary], self.temporary = [], temporary
        while not self.ending:
            while has_message(replies):
                self.replies[temporary].append(str(replies.receive().body))
                replies.accept()
            self.finished = self.finishing
            if self.finished or self.sent >= self.responder.served + self.ahead:
                has_message(replies, wait=0.01)
                continue
            with transaction(connection) as unit:
                first = int(str(take(counter, unit).body))
                for number in range(first, first + BATCH):
                    queue = temporary if number % 2 else "REPLIES"
                    request = Message(f"{number} {queue}", address="REQUESTS", reply_to=queue, durable=True)
                    unit.send(anywhere, request)
                unit.send(anywhere, Message(str(first + BATCH), address="NEXT", durable=True))
            self.sent = first + BATCH
