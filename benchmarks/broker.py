"""The broker under 200 users: requests a second and latency, and then with its replicas killed at random.

    python benchmarks/broker.py

It needs the `dev` extra and PostgreSQL's programs. The cloud is the tests' simulator.
"""

import argparse
import asyncio
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from simulator import Cloud
from support import wait_until
from support.crowd import Connection, Crowd
from support.desk import order
from support.operator import Operator, lease_token
from support.postgres import Postgres

USERS = 200
RENEWAL = b'{"state": "usable"}'


def lease_one_each(crowd: Crowd) -> list[tuple[str, int, str]]:
    """Returns each user's token, their lease and its watchdog's token."""
    line = Connection(crowd.ports, random.Random(0))
    leases = [line.send(token, "POST", "/v1/leases", order("l40s"))[1] for token in crowd.tokens]
    wait_until(lambda: time.sleep(0.5) or len(crowd.cloud.made()) == USERS, 300)
    secrets = {droplet.name: lease_token(droplet) for droplet in crowd.cloud.made()}
    for secret in secrets.values():
        while line.send(secret, "POST", "/v1/lease/renew", {"state": "usable"})[1]["state"] != "ready":
            time.sleep(1)
    return [(token, lease["id"], secrets[lease["name"]]) for token, lease in zip(crowd.tokens, leases, strict=True)]


def request(method: str, path: str, token: str, body: bytes = b"") -> bytes:
    headers = f"Host: broker\r\nAuthorization: Bearer {token}\r\nContent-Type: application/json\r\n"
    return f"{method} {path} HTTP/1.1\r\n{headers}Content-Length: {len(body)}\r\n\r\n".encode() + body


async def user(port: int, person: tuple[str, int, str], seconds: float, gap_s: float) -> list[tuple[int, float]]:
    """With a gap, latency counts from when a request was due, so a slow answer cannot hide those behind it."""
    token, lease_id, secret = person
    reads = [request("GET", path, token) for path in (f"/v1/leases/{lease_id}", "/v1/leases", "/v1/me")]
    mix = [*reads, request("POST", "/v1/lease/renew", secret, RENEWAL)]
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    results, due = [], time.perf_counter() + random.Random(lease_id).random() * gap_s
    end = time.perf_counter() + seconds
    while due < end:
        await asyncio.sleep(max(0.0, due - time.perf_counter()))
        writer.write(mix[(lease_id + len(results)) % len(mix)])
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
        results.append((int(head.split()[1]), time.perf_counter() - due))
        due = due + gap_s if gap_s else time.perf_counter()
    writer.close()
    return results


async def load(ports: list[int], people: list[tuple[str, int, str]], seconds: float, gap_s: float) -> str:
    began = time.perf_counter()
    each = await asyncio.gather(*(user(ports[n % len(ports)], one, seconds, gap_s) for n, one in enumerate(people)))
    took_s, results = time.perf_counter() - began, [result for results in each for result in results]
    cuts = statistics.quantiles([latency_s * 1000 for _, latency_s in results], n=100)
    statuses = dict(Counter(status for status, _ in results))
    return f"{len(results) / took_s:6.0f} a second, median {cuts[49]:5.0f} ms, p99 {cuts[98]:5.0f} ms, {statuses}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20, help="of each load")
    parser.add_argument("--rounds", type=int, default=5, help="orders of each user while replicas are killed")
    arguments = parser.parse_args()
    with Postgres(durable=True) as postgres, tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for title, url, replicas in (
            ("SQLite, 1 replica", f"sqlite:///{folder / 'broker.db'}", 1),
            ("PostgreSQL, 2 replicas", postgres.new_database(), 2),
        ):
            with Cloud(folder / title, None) as cloud, Operator(folder / title, cloud, url) as operator:
                crowd = Crowd(operator, USERS, replicas, poll_seconds=3, silence_minutes=5, boot_minutes=15)
                people = lease_one_each(crowd)
                for pace, gap_s in (("a request a second each", 1.0), ("as fast as answered", 0.0)):
                    print(f"{title}, {pace}: {asyncio.run(load(crowd.ports, people, arguments.seconds, gap_s))}")
        with Cloud(folder / "kills", None) as cloud, Operator(folder, cloud, postgres.new_database()) as operator:
            tally = Crowd(operator, USERS).play(arguments.rounds)
    print("With replicas killed, no overdraft, double charge, orphan or access to another's lease:")
    for what, count in sorted(tally.items()):
        print(f"{count:7,} {what}")


if __name__ == "__main__":
    main()
