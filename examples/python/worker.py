"""Turns orders into invoices, taking each order and sending its invoice in one transaction."""

import os
import sys

from proton import Event, Message
from proton.handlers import MessagingHandler, TransactionHandler
from proton.reactor import Container
from proton.utils import BlockingConnection

URL = os.environ.get("KEELQ_URL", "amqp://127.0.0.1:5672")


class Worker(MessagingHandler, TransactionHandler):
    def __init__(self, count: int) -> None:
        # Credit is given by hand, so that an order arrives only while a transaction is open.
        super().__init__(prefetch=0, auto_accept=False)
        self.remaining = count

    def on_start(self, event: Event) -> None:
        self.container = event.container
        self.connection = self.container.connect(URL, reconnect=False)
        self.orders = self.container.create_receiver(self.connection, "ORDERS")
        self.invoices = self.container.create_sender(self.connection, "INVOICES")
        self.begin()

    def begin(self) -> None:
        self.transaction = self.container.declare_transaction(self.connection, handler=self)

    def on_transaction_declared(self, event: Event) -> None:
        self.orders.flow(1)

    def on_message(self, event: Event) -> None:
        assert event.delivery
        self.invoice = f"invoice for {event.message.body}"
        self.transaction.send(self.invoices, Message(durable=True, body=self.invoice))
        self.transaction.accept(event.delivery)
        self.transaction.commit()

    def on_transaction_committed(self, event: Event) -> None:
        print(self.invoice)
        self.remaining -= 1
        if self.remaining:
            self.begin()
        else:
            self.connection.close()

    def on_transaction_commit_failed(self, event: Event) -> None:
        sys.exit("the commit failed: the order stays on its queue, and there is no invoice")


def place(orders: list[str]) -> None:
    connection = BlockingConnection(URL, timeout=10)
    sender = connection.create_sender("ORDERS")
    for order in orders:
        sender.send(Message(durable=True, body=order))
    connection.close()


if __name__ == "__main__":
    orders = ["order 1", "order 2", "order 3"]
    place(orders)
    Container(Worker(len(orders))).run()
