"""The public name of the local Kafka cluster, which lives in `gapless.kafka.local`."""
