from tests.client.kafka.conftest import broker, cli, group

__all__ = ["broker", "cli", "group"]
