"""BRANCH, HUB and HEAD in network namespaces. Requests cross two channels, and their replies two more."""

import random
import re
import ssl
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from broker import KEELQ, Broker
from group import wait_until
from network import Network, network_of_test
from proton import SSLDomain
from proton.utils import BlockingConnection
from requests_and_replies import AHEAD, BATCH, Requester, Responder

KILLS = 50
CUT_ATTEMPTS = 10
PASSWORD = "Sesame-0pen"
# An end notices a partition after three heartbeats.
SECURE = "HBINT(1) SSLCIPH(ANY_TLS13)"

# The branch only calls out, and logs in with a password. The others log in with their certificates.
SCRIPTS = {
    "branch": f"""
DEFINE QLOCAL(HUB) USAGE(XMITQ)
ALTER QMGR DEFXMITQ(HUB)
DEFINE QREMOTE(REQUESTS) RNAME(REQUESTS) RQMNAME(HEAD)
DEFINE QLOCAL(REPLIES) MAXDEPTH(999999)
DEFINE QLOCAL(NEXT)
DEFINE CHANNEL(BRANCH.HUB) CHLTYPE(SDR) XMITQ(HUB) CONNAME('{{hub}}(5671)') {SECURE} SSLPEER('CN=hub') +
  USERID('teller') PASSWORD('{PASSWORD}')
DEFINE CHANNEL(HUB.BRANCH) CHLTYPE(RQSTR) CONNAME('{{hub}}(5671)') {SECURE} SSLPEER('CN=hub') +
  USERID('teller') PASSWORD('{PASSWORD}')
START CHANNEL(BRANCH.HUB)
START CHANNEL(HUB.BRANCH)
""",
    "hub": f"""
DEFINE QLOCAL(BRANCH) USAGE(XMITQ)
DEFINE QLOCAL(HEAD) USAGE(XMITQ)
DEFINE CHANNEL(BRANCH.HUB) CHLTYPE(RCVR) {SECURE} MCAUSER('teller')
DEFINE CHANNEL(HUB.BRANCH) CHLTYPE(SVR) XMITQ(BRANCH) {SECURE} MCAUSER('teller')
DEFINE CHANNEL(HUB.HEAD) CHLTYPE(SDR) XMITQ(HEAD) CONNAME('{{head}}(5671)') {SECURE} SSLPEER('CN=head')
DEFINE CHANNEL(HEAD.HUB) CHLTYPE(RCVR) {SECURE} MCAUSER('head')
SET AUTHREC PROFILE(HEAD) OBJTYPE(QUEUE) PRINCIPAL('teller') AUTHADD(PUT)
SET AUTHREC PROFILE(BRANCH) OBJTYPE(QUEUE) PRINCIPAL('teller') AUTHADD(GET)
SET AUTHREC PROFILE(BRANCH) OBJTYPE(QUEUE) PRINCIPAL('head') AUTHADD(PUT)
START CHANNEL(HUB.HEAD)
""",
    # Nobody starts this sender: its transmission queue triggers it.
    "head": f"""
DEFINE QLOCAL(REQUESTS)
DEFINE QLOCAL(SERVED) MAXDEPTH(999999)
DEFINE QLOCAL(HUB) USAGE(XMITQ) TRIGGER INITQ(SYSTEM.CHANNEL.INITQ)
DEFINE QREMOTE(BRANCH) RQMNAME(BRANCH) XMITQ(HUB)
DEFINE CHANNEL(HUB.HEAD) CHLTYPE(RCVR) {SECURE} MCAUSER('hub')
DEFINE CHANNEL(HEAD.HUB) CHLTYPE(SDR) XMITQ(HUB) CONNAME('{{hub}}(5671)') {SECURE} SSLPEER('CN=hub')
SET AUTHREC PROFILE(REQUESTS) OBJTYPE(QUEUE) PRINCIPAL('hub') AUTHADD(PUT)
""",
}
DEAD_LETTERS = "SYSTEM.DEAD.LETTER.QUEUE"


class Site(Broker):
    def __init__(self, folder: Path, name: str, net: Network) -> None:
        (folder / name).mkdir()
        self.name, self.net, self.certs, self.kills = name, net, folder / "certs", 0
        super().__init__(
            *(folder / name, "--tls-client-ca", f"{self.certs}/ca.crt"),
            *("--tls-cert", f"{self.certs}/{name}.crt", "--tls-key", f"{self.certs}/{name}.key"),
        )
        self.amqp, self.http = f"{net.addresses[name]}:5671", f"{net.addresses[name]}:9443"
        trust = ssl.create_default_context(cafile=self.certs / "ca.crt")
        trust.check_hostname = False
        self.opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust)
        )
        self.run(KEELQ, "create", name.upper())
        self.run(KEELQ, "user", "add", "app", "--admin", "--certificate-only")

    def launch(self) -> None:
        with self.net.inside(self.name):
            super().launch()

    def ready(self) -> bool:
        with suppress(OSError), self.opener.open(f"https://{self.http}/readyz", timeout=5):
            return True
        return False

    def connect(self) -> BlockingConnection:
        domain = SSLDomain(SSLDomain.MODE_CLIENT)
        domain.set_trusted_ca_db(f"{self.certs}/ca.crt")
        domain.set_peer_authentication(SSLDomain.VERIFY_PEER)
        domain.set_credentials(f"{self.certs}/app.crt", f"{self.certs}/app.key", None)
        return BlockingConnection(f"amqps://{self.amqp}", ssl_domain=domain, allowed_mechs="EXTERNAL")

    def depth(self, queue: str) -> int:
        return int(re.findall(r"CURDEPTH\((\d+)\)", self.mqsc(f"DISPLAY QLOCAL({queue}) CURDEPTH"))[0])

    def is_in_doubt(self) -> bool:
        return "INDOUBT(YES)" in self.mqsc("DISPLAY CHSTATUS(*) SAVED ALL")

    def is_retrying(self) -> bool:
        return "STATUS(RETRYING)" in self.mqsc("DISPLAY CHSTATUS(*)")


class Estate:
    def __init__(self, net: Network, branch: Site, hub: Site, head: Site) -> None:
        self.net, self.branch, self.hub, self.head = net, branch, hub, head
        self.responder = Responder(head.connect)
        self.requester = Requester(branch.connect, self.responder)
        self.random = random.Random()

    @property
    def kills(self) -> int:
        return self.branch.kills + self.hub.kills + self.head.kills

    def wait_until(self, what: str, condition: Callable[[], bool]) -> None:
        def look() -> bool:
            assert self.requester.is_alive() and self.responder.is_alive()
            assert all(site.process.poll() is None for site in (self.branch, self.hub, self.head))
            return condition()

        wait_until(what, look)

    def await_round_trip(self) -> None:
        """Until a request that had not been served has its reply on the temporary queue."""
        served = self.responder.served

        def answered() -> bool:
            replies = self.requester.replies.get(self.requester.temporary)
            return replies is not None and any(int(last.split()[0]) >= served for last in replies[-1:])

        self.wait_until("a reply has come", answered)

    def crash(self, *sites: Site) -> None:
        time.sleep(self.random.uniform(0, 0.05))
        for site in sites:
            site.kill()
            site.kills += 1
        for site in sites:
            site.start()

    def partition(self, site: Site, long: bool) -> None:
        """Cuts it off from the hub while messages are in doubt. A long cut outlasts the connections."""
        for _ in range(CUT_ATTEMPTS):
            self.await_round_trip()
            if self.cut(site, long):
                return
        pytest.fail(f"none of {CUT_ATTEMPTS} cuts caught messages in doubt")

    def cut(self, site: Site, long: bool) -> bool:
        """False if the channel was down before it sent, as it can be on a busy machine or after a crash."""
        there, back, ends = (site.name, "hub"), ("hub", site.name), (site, self.hub)

        def in_doubt() -> bool:
            return any(end.is_in_doubt() for end in ends)

        def noticed() -> bool:
            return any(end.is_retrying() for end in ends)

        with self.net.dropping(self.random.choice([[there], [back], [there, back]])):
            self.requester.ahead += 2 * BATCH
            self.wait_until("messages are in doubt, or a channel is down", lambda: in_doubt() or noticed())
            caught = in_doubt()
            if caught and long:
                self.wait_until("a channel has noticed", noticed)
            elif caught:
                self.crash(self.random.choice(ends))
        self.requester.ahead = AHEAD
        return caught

    def drain(self) -> None:
        self.requester.finishing = True
        self.wait_until("the last request is sent", lambda: self.requester.finished)
        self.wait_until("it is served", lambda: self.responder.served >= self.requester.sent)
        self.wait_until("its reply has left", lambda: self.head.depth("HUB") == 0)
        self.wait_until("its reply has arrived", lambda: self.hub.depth("BRANCH") == 0)


@pytest.fixture
def estate(tmp_path: Path) -> Iterator[Estate]:
    subprocess.run([KEELQ, "group", "certs", *SCRIPTS, "app", "--dir", tmp_path / "certs"], check=True)
    with network_of_test(list(SCRIPTS)) as net, ExitStack() as stack:
        branch, hub, head = sites = [Site(tmp_path, name, net) for name in SCRIPTS]
        hub.run(KEELQ, "user", "add", "teller", "--password-stdin", stdin=PASSWORD)
        hub.run(KEELQ, "user", "add", "head", "--certificate-only")
        head.run(KEELQ, "user", "add", "hub", "--certificate-only")
        for site in reversed(sites):
            site.start()
            stack.callback(site.show_output)
            stack.callback(site.kill)
            site.mqsc(SCRIPTS[site.name].format(**net.addresses))
        branch.put("NEXT", "0")
        estate = Estate(net, branch, hub, head)
        with ExitStack() as programs:
            for program in estate.responder, estate.requester:
                program.start()
                programs.callback(program.end)
            yield estate
        for site in sites:
            site.stop()


def test_requests_and_replies_survive_kills_and_partitions(estate: Estate) -> None:
    branch, hub, head = sites = [estate.branch, estate.hub, estate.head]
    for site in branch, head:
        estate.partition(site, long=True)
    while estate.kills < KILLS:
        for site in estate.random.sample(sites, len(sites)):
            estate.await_round_trip()
            estate.crash(site)
        estate.crash(estate.random.choice(sites))  # while its channels may still be starting
        estate.await_round_trip()
        estate.crash(*estate.random.sample(sites, 2))
        for site in branch, head:
            estate.partition(site, long=False)
    estate.await_round_trip()
    estate.drain()

    served = head.browse("SERVED")
    assert [int(body.split()[0]) for body in served] == list(range(estate.requester.sent))
    asked: dict[str, list[str]] = {}
    for body in served:
        asked.setdefault(body.split()[1], []).append(body)
    assert branch.browse("REPLIES") == asked.pop("REPLIES")

    # A temporary queue and what it holds end with its queue manager. Later replies are dead letters.
    requester, dead = estate.requester, branch.browse(DEAD_LETTERS)
    last = requester.temporary
    estate.wait_until("the last replies are read", lambda: len(requester.replies[last]) >= len(asked[last]))
    for queue, bodies in asked.items():
        read, late = requester.replies[queue], [body for body in dead if body.endswith(" " + queue)]
        lost = len(bodies) - len(read) - len(late)
        assert lost >= 0 and read + late == bodies[: len(read)] + bodies[len(read) + lost :]
    assert len(requester.replies) <= 1 + branch.kills
    assert all(body.split()[1] in asked for body in dead)
    assert hub.browse(DEAD_LETTERS) + head.browse(DEAD_LETTERS) + head.browse("REQUESTS") == []
    assert not any(PASSWORD in site.output.read_text() for site in sites)
    print(f"{len(served)} requests, {estate.kills} kills, {len(dead)} replies too late for their queues")
