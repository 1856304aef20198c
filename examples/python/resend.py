"""Puts payments on a replicated queue manager, each exactly once, whichever members fail meanwhile.

KEELQ_URL lists the members with commas between them. The queue needs a duplicate window:
    echo 'DEFINE QLOCAL(PAYMENTS) DUPWINDOW(600)' | keelq mqsc
"""

import itertools
import os
import time

from proton import ConnectionException, Message, Timeout
from proton.utils import BlockingConnection

MEMBERS = os.environ.get("KEELQ_URL", "amqp://127.0.0.1:5672").split(",")


def put_once(payments: list[str]) -> None:
    # Resends must end well within the queue's window.
    deadline = time.monotonic() + 120
    for url in itertools.cycle(MEMBERS):
        try:
            connection = BlockingConnection(url, timeout=4, heartbeat=4)
            sender = connection.create_sender("PAYMENTS")
            while payments:
                sender.send(Message(durable=True, id=payments[0], body=payments[0]))
                print(payments.pop(0), "is stored")
            connection.close()
            return
        except (ConnectionException, Timeout):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


if __name__ == "__main__":
    put_once(["payment-1", "payment-2", "payment-3"])
