"""A source and its standby in network namespaces, with mutual TLS. Only the standby dials."""

import json
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import pytest
from broker import KEELQ, Broker
from group import wait_until
from network import Network, network_of_test
from proton import Message, ProtonException
from proton.utils import BlockingConnection

USER, PASSWORD = "ada", "Sesame-0pen"


class Site(Broker):
    def __init__(self, folder: Path, name: str, net: Network, *flags: str) -> None:
        (folder / name).mkdir()
        certs = folder / "certs"
        super().__init__(
            *(folder / name, "QM1", "--allow-plaintext", *flags, "--peer-ca", f"{certs}/ca.crt"),
            *("--peer-cert", f"{certs}/{name}.crt", "--peer-key", f"{certs}/{name}.key"),
        )
        self.name, self.net = name, net
        self.amqp, self.http = f"{net.addresses[name]}:5672", f"{net.addresses[name]}:9080"
        self.url = f"amqp://{self.amqp}"

    def launch(self) -> None:
        with self.net.inside(self.name):
            super().launch()

    def site(self) -> dict[str, Any]:
        with suppress(RuntimeError):  # until it has been created
            status: dict[str, Any] = json.loads(self.run(KEELQ, "status", "--json")).get("site", {})
            return status
        return {}

    def await_following(self) -> None:
        def follows() -> bool:
            status = self.site()
            return (
                status.get("role") == "standby" and "waiting" not in status and status["source"]["connected"]
            )

        wait_until(f"{self.name} follows", follows)

    def promote(self, *flags: str) -> str:
        return self.run(KEELQ, "promote", *flags)


class Sender(threading.Thread):
    """Sends 0, 1, 2 and so on to whichever site serves, and each again until it is confirmed."""

    def __init__(self, sites: list[Site]) -> None:
        super().__init__(daemon=True)
        self.sites, self.confirmed, self.ending = sites, 0, False

    def run(self) -> None:
        while not self.ending:
            self.sites.reverse()
            with suppress(ProtonException):
                connection = BlockingConnection(
                    self.sites[0].url, timeout=5, user=USER, password=PASSWORD, allow_insecure_mechs=True
                )
                try:
                    sender = connection.create_sender("ORDERS")
                    while not self.ending:
                        sender.send(Message(str(self.confirmed), id=f"order-{self.confirmed}", durable=True))
                        self.confirmed += 1
                finally:
                    connection.close()

    def await_more(self) -> None:
        enough = self.confirmed + 200
        wait_until("more messages are confirmed", lambda: self.confirmed >= enough)


@pytest.fixture
def net() -> Iterator[Network]:
    with network_of_test(["near", "far"]) as made:
        yield made


@pytest.fixture
def sites(tmp_path: Path, net: Network) -> Iterator[tuple[Site, Site]]:
    subprocess.run([KEELQ, "group", "certs", "near", "far", "--dir", tmp_path / "certs"], check=True)
    address = f"{net.addresses['near']}:9420"
    near = Site(tmp_path, "near", net, "--standby-bind", address)
    far = Site(tmp_path, "far", net, "--follow", address)
    near.run(KEELQ, "create", "QM1")
    near.run(KEELQ, "user", "add", USER, "--admin", "--password-stdin", stdin=PASSWORD)
    with ExitStack() as stack:
        near.start()
        stack.callback(near.kill)
        near.mqsc("DEFINE QLOCAL(ORDERS) DUPWINDOW(600)")
        far.launch()
        stack.callback(far.kill)
        far.await_following()
        yield near, far
        near.stop()
        far.stop()


def test_two_sites_switch_over_and_back(sites: tuple[Site, Site]) -> None:
    near, far = sites
    sender = Sender([near, far])
    sender.start()
    for old, new in [(near, far), (far, near)] * 2:
        sender.await_more()
        assert not new.ready()
        new.promote()
        assert new.ready()
        assert not old.ready()
        sender.await_more()
        # Its flags are still those of its first role.
        old.kill()
        old.launch()
        old.await_following()
        assert not old.ready()
    sender.await_more()
    sender.ending = True
    sender.join()
    assert near.browse("ORDERS") == [str(number) for number in range(sender.confirmed)]


def test_a_site_that_was_cut_off_gives_way(sites: tuple[Site, Site], net: Network, tmp_path: Path) -> None:
    near, far = sites
    near.put("ORDERS", "shared")
    wait_until("the standby is level", lambda: far.site()["index"] == near.site()["index"])
    with pytest.raises(RuntimeError, match="the source is not gone"):
        far.promote("--source-is-gone")

    with net.dropping([("near", "far"), ("far", "near")]):
        near.put("ORDERS", "left behind")
        assert "up to" in far.promote("--source-is-gone")
        far.put("ORDERS", "new")
    wait_until("the old source is superseded", lambda: near.site().get("role") == "superseded")
    near.run(KEELQ, "standby", "export", tmp_path / "left")
    near.kill()
    with net.dropping([("near", "far"), ("far", "near")]):
        near.launch()
        wait_until("it is still superseded", lambda: near.site().get("role") == "superseded")
        assert not near.ready()

    far.run(KEELQ, "queue", "import", "ORDERS", tmp_path / "left" / "ORDERS.jsonl")
    near.run(KEELQ, "standby", "rejoin", "--discard")
    near.promote()
    assert near.browse("ORDERS") == ["shared", "new", "left behind"]
