"""Which of a node's errors make a request go out again."""

from contextlib import nullcontext
from unittest.mock import Mock

import pytest
from cassandra import protocol

from gapless.errors import GaplessError
from gapless.store.cassandra import address, session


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
