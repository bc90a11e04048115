"""What an application calls: appends, reads, commands, and waiting for a read model. No Spark."""
