"""Runs the JUnit tests and the token ring in jms/."""

import os
import random
import re
import subprocess

from broker import ROOT, Broker

PROJECT = "interop/jms"
KILLS = 50


def test_qpid_jms_and_spring(broker: Broker) -> None:
    output = broker.maven(PROJECT, "test")
    assert re.search(r"Tests run: [1-9]\d*, Failures: 0, Errors: 0, Skipped: 0$", output, re.MULTILINE), (
        output
    )


def test_token_ring_survives_kills(broker: Broker) -> None:
    broker.maven(PROJECT, "test-compile", "dependency:build-classpath", "-Dmdep.outputFile=target/classpath")
    target = ROOT / PROJECT / "target"
    classpath = os.pathsep.join([str(target / "test-classes"), (target / "classpath").read_text()])
    command = ["java", "-Dorg.slf4j.simpleLogger.defaultLogLevel=off", "-cp", classpath, "keelq.TokenRing"]
    commits = random.Random(1)

    ring = subprocess.Popen(
        command, env=broker.env(), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )
    assert ring.stdin and ring.stdout
    try:
        for _ in range(KILLS):
            # The workers never pause, so each kill lands among open transactions and commits in flight.
            print(commits.randint(10, 200), file=ring.stdin, flush=True)
            assert ring.stdout.readline() == "committed\n"
            broker.kill()
            broker.start()
        verdict, _ = ring.communicate("10\n")
    finally:
        ring.kill()
        ring.wait()

    print(verdict)
    assert ring.returncode == 0
    assert "each of 200 tokens exists once" in verdict
