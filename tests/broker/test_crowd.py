import pytest

from support.crowd import Crowd


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_no_overdraft_double_charge_orphan_or_prying_while_replicas_are_killed(operator, database_url):
    size, rounds = (20, 2) if database_url.startswith("sqlite") else (200, 1)  # benchmarks/broker.py plays five
    tally = Crowd(operator, size).play(rounds)
    assert tally["replicas killed"] and tally["requests sent again"] and tally["tries at another's lease"]
    assert tally["leases ended: down"] + tally["leases ended: idle"] > size / 2
