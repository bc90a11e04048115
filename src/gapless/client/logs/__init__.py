"""The application's API, without Spark: appends, reads, commands, and waiting for a read model."""
