from tests.clients.conftest import broker, cli, group

__all__ = ["broker", "cli", "group"]
