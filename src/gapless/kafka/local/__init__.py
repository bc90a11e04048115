"""What runs on this machine: Java, the pinned JVM libraries, and a Kafka cluster made of them."""
