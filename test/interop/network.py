"""Hosts in network namespaces, each joined by a veth pair to a router that can drop their packets.

The router is a namespace too, so nothing in the machine's own changes. It drops in silence.
"""

import ctypes
import os
import shutil
import subprocess
import sys
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

CLONE_NEWNET = 0x40000000
ROUTER, CLIENTS = "router", "clients"


class NoNamespaces(Exception):
    """This machine, or this user, cannot make any."""


def ip(arguments: str) -> None:
    done = subprocess.run(["ip", *arguments.split()], capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(f"ip {arguments}: {done.stderr.strip()}")


def enter(namespace: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(namespace, CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), "cannot enter a network namespace")


class Network:
    def __init__(self, hosts: list[str]) -> None:
        self.prefix = f"keelq-{uuid.uuid4().hex[:8]}-"
        self.addresses = {host: f"10.77.{number}.2" for number, host in enumerate(hosts)}

    def ip(self, host: str, arguments: str) -> None:
        ip(f"-netns {self.prefix}{host} {arguments}")

    @contextmanager
    def inside(self, host: str) -> Iterator[None]:
        """Sockets and processes that this thread makes meanwhile belong to the host."""
        with open("/proc/thread-self/ns/net") as before, open(f"/run/netns/{self.prefix}{host}") as there:
            enter(there.fileno())
            try:
                yield
            finally:
                enter(before.fileno())

    @contextmanager
    def dropping(self, routes: list[tuple[str, str]], port: int | None = None) -> Iterator[None]:
        """Drops the packets from each pair's first host to its second, or only those to one port."""
        with ExitStack() as healing:
            for source, target in routes:
                rule = f"from {self.addresses[source]} to {self.addresses[target]}"
                if port:
                    rule += f" ipproto tcp dport {port}"
                self.ip(ROUTER, f"rule add {rule} blackhole")
                healing.callback(self.ip, ROUTER, f"rule delete {rule} blackhole")
            yield

    def gateway(self, host: str) -> str:
        return self.addresses[host].removesuffix("2") + "1"

    def connect(self, host: str) -> None:
        self.ip(ROUTER, f"link add to-{host} type veth peer name uplink netns {self.prefix}{host}")
        self.ip(ROUTER, f"address add {self.gateway(host)}/24 dev to-{host}")
        self.ip(ROUTER, f"link set to-{host} up")
        self.ip(host, f"address add {self.addresses[host]}/24 dev uplink")
        self.ip(host, "link set uplink up")
        self.ip(host, f"route add default via {self.gateway(host)}")


@contextmanager
def network(hosts: list[str]) -> Iterator[Network]:
    if sys.platform != "linux" or os.geteuid() != 0 or not shutil.which("ip"):
        raise NoNamespaces("network namespaces need Linux, root and iproute2")
    net = Network(hosts)
    with ExitStack() as stack:
        for host in [ROUTER, *hosts]:
            try:
                ip(f"netns add {net.prefix}{host}")
            except RuntimeError as refusal:
                raise NoNamespaces(str(refusal)) from None
            stack.callback(ip, f"netns delete {net.prefix}{host}")
            net.ip(host, "link set lo up")
        with net.inside(ROUTER):
            # These are the router's own settings. A check of the reverse path would make every cut two-way.
            for setting, value in ("ip_forward", 1), ("conf/all/rp_filter", 0), ("conf/default/rp_filter", 0):
                Path("/proc/sys/net/ipv4", setting).write_text(str(value))
        for host in hosts:
            net.connect(host)
        yield net


@contextmanager
def network_of_test(hosts: list[str]) -> Iterator[Network]:
    """Adds the host CLIENTS, where the test runs. KEELQ_NEED_NAMESPACES turns a skip into a failure."""
    with ExitStack() as stack:
        try:
            net = stack.enter_context(network([*hosts, CLIENTS]))
        except NoNamespaces as reason:
            if os.environ.get("KEELQ_NEED_NAMESPACES"):
                raise
            pytest.skip(str(reason))
        with net.inside(CLIENTS):
            yield net
