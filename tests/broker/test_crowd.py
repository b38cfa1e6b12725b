import pytest

from support.crowd import Crowd


@pytest.mark.timeout(420)
def test_no_overdraft_double_charge_orphan_or_prying_while_replicas_are_killed(operator, database_url):
    size = 20 if database_url.startswith("sqlite") else 200
    tally = Crowd(operator, size).play(rounds=1, most_kills=4)  # benchmarks/broker.py plays on for longer
    assert tally["replicas killed"] and tally["requests sent again"] and tally["tries at another's lease"]
    assert tally["leases ended: down"] + tally["leases ended: idle"] > size / 2
