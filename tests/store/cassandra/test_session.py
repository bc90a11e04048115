"""Which of a node's errors make a request go out again, and which nodes are refused."""

from contextlib import nullcontext
from unittest.mock import Mock

import pytest
from cassandra import OperationTimedOut, protocol

from gapless.errors import GaplessError, InvalidInput
from gapless.store.cassandra import address, migrating, session


@pytest.mark.parametrize(
    ("kind", "sendings"), [(protocol.ServerError, 2), (protocol.SyntaxException, 1)]
)
def test_an_error_inside_a_node_is_tried_again_and_a_refusal_is_not(kind, sendings, monkeypatch):
    cluster = Mock(is_shutdown=False)
    result = cluster.connect().execute_async().result
    result.side_effect = [kind(kind.error_code, "It failed", None), Mock(current_rows=[(True,)])]
    monkeypatch.setattr(session, "cluster", lambda *_: cluster)
    opened = session.CassandraSession(address.parse("cassandra://127.0.0.1:1/shop"))
    with pytest.raises(GaplessError, match="It failed") if sendings == 1 else nullcontext():
        assert opened.each([("UPDATE", ())]) == [[(True,)]]
    assert result.call_count == sendings


def test_a_silent_node_is_given_a_part_of_the_timeout_and_then_comes_last(monkeypatch):
    nodes, asked = [Mock(datacenter="east") for _ in range(3)], []

    def connect(_, balancing, __):
        def execute_async(statement, timeout, paging_state):
            asked.append((node := balancing.make_query_plan()[0], timeout))
            silence = OperationTimedOut(last_host=node) if node is nodes[0] else None
            return Mock(result=Mock(side_effect=silence, return_value=Mock(current_rows=[(1,)])))

        balancing.populate(Mock(), nodes)
        return Mock(is_shutdown=False, connect=lambda: Mock(execute_async=execute_async))

    monkeypatch.setattr(session, "cluster", connect)
    opened = session.CassandraSession(address.parse("cassandra://127.0.0.1:1/shop?datacenter=east"))
    assert [opened.rows("SELECT") for _ in range(9)] == [[(1,)]] * 9
    assert [timeout for node, timeout in asked if node is nodes[0]] == [5]


def test_a_store_refuses_a_node_that_is_older_than_cassandra_5():
    opened = Mock(nodes=[Mock(release_version=each) for each in ("5.0.9", None, "4.1.7")])
    with pytest.raises(InvalidInput, match=r"version 4\.1\.7, .* Cassandra 5 or later"):
        migrating.migrate(opened)
    opened.define.assert_not_called()
