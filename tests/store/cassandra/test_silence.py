from gapless.core.events import Append
from tests.silent_proxy import SilentProxy
from tests.store.kit import event


def test_a_silent_connection_is_replaced_within_a_requests_timeout(cassandra, url, connect, log):
    with SilentProxy(cassandra.port) as proxy:
        store = connect(f"{proxy.before(url)}?timeout=15")
        store.append(log, [Append("s", [event(1)])])
        proxy.silence()
        assert store.append(log, [Append("s", [event(2)])])[0].version == 2
        assert proxy.swallowed
