"""A client asks on a queue, and a server answers on the client's temporary queue."""

import os
import threading
import uuid

from proton import Message
from proton.utils import BlockingConnection

URL = os.environ.get("KEELQ_URL", "amqp://127.0.0.1:5672")
QUEUE = "SHOUT.REQUESTS"
WORDS = ["keel", "mast", "rudder"]


def serve(count: int) -> None:
    connection = BlockingConnection(URL, timeout=10)
    requests = connection.create_receiver(QUEUE)
    # A sender without an address delivers each message to that message's own.
    replies = connection.create_sender(None)
    for _ in range(count):
        request = requests.receive()
        answer = str(request.body).upper()
        replies.send(Message(address=request.reply_to, correlation_id=request.id, body=answer))
        requests.accept()
    connection.close()


def ask(words: list[str]) -> None:
    connection = BlockingConnection(URL, timeout=10)
    requests = connection.create_sender(QUEUE)
    replies = connection.create_receiver(None, dynamic=True)
    for word in words:
        requests.send(Message(id=uuid.uuid4(), reply_to=replies.remote_source.address, body=word))
        print(word, "->", replies.receive().body)
        replies.accept()
    connection.close()


if __name__ == "__main__":
    server = threading.Thread(target=serve, args=(len(WORDS),))
    server.start()
    ask(WORDS)
    server.join()
