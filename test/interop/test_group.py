"""Three members on loopback, of which the active one is killed and paused."""

import itertools
import random
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from group import Group, on_loopback, running
from ring import Ring, token_ring


@pytest.fixture
def group(tmp_path: Path) -> Iterator[Group]:
    with running(on_loopback(tmp_path)) as started:
        yield started


def kill(group: Group, ring: Ring) -> None:
    """The other two carry the ring alone."""
    member = group.active()
    member.kill()
    group.active(instead_of=member)
    ring.await_commits()
    member.launch()


def kill_and_restart(group: Group, ring: Ring) -> None:
    """It is back in time for the election."""
    member = group.active()
    member.kill()
    member.launch()


def short_pause(group: Group, ring: Ring) -> None:
    """It wakes, still thinking itself active, with its clients' work waiting in its sockets."""
    member = group.active()
    member.pause()
    group.active(instead_of=member)
    member.resume()


def long_pause(group: Group, ring: Ring) -> None:
    """Only their own timeouts get the clients off it."""
    member = group.active()
    member.pause()
    group.active(instead_of=member)
    ring.await_commits()
    member.resume()


def test_token_ring_survives_kills_and_pauses(group: Group) -> None:
    faults = 15 * [kill] + 15 * [kill_and_restart] + 17 * [short_pause] + 3 * [long_pause]
    random.Random(1).shuffle(faults)
    with token_ring(group.env()) as ring:
        for fault in faults:
            ring.await_commits()
            fault(group, ring)


def test_resend_examples(group: Group) -> None:
    """Each gets past a paused member and, in one of the two orders, a replica. All put the same ids."""
    payments = ["payment-1", "payment-2", "payment-3"]
    member = group.active()
    member.mqsc("DEFINE QLOCAL(PAYMENTS) DUPWINDOW(600)")
    member.pause()
    with ThreadPoolExecutor() as pool:
        runs = [
            pool.submit(member.run, *program, KEELQ_URL=",".join(each.url for each in [member, *others]))
            for program in [
                (sys.executable, "examples/python/resend.py"),
                ("node", "examples/node/resend.js"),
            ]
            for others in itertools.permutations(group.others(member))
        ]
    for run in runs:
        assert run.result().splitlines() == [f"{payment} is stored" for payment in payments]
    member.resume()
    assert group.active(instead_of=member).browse("PAYMENTS") == payments
