# A few of Kafka's beans, under names that say their units. The agent adds the JVM's own metrics.
includeObjectNames:
  - kafka.controller:type=KafkaController,*
  - kafka.log:type=Log,name=Size,*
  - kafka.network:type=RequestMetrics,name=TotalTimeMs,request=Produce
  - kafka.server:type=BrokerTopicMetrics,*
  - kafka.server:type=ReplicaManager,*
rules:
  - pattern: kafka.server<type=BrokerTopicMetrics, name=MessagesInPerSec, topic=(.+)><>Count
    name: kafka_broker_received_records_total
    help: Records that producers wrote.
    type: COUNTER
    labels: {topic: $1}
  - pattern: kafka.server<type=BrokerTopicMetrics, name=BytesInPerSec, topic=(.+)><>Count
    name: kafka_broker_received_bytes_total
    help: Bytes that producers wrote.
    type: COUNTER
    labels: {topic: $1}
  - pattern: kafka.server<type=BrokerTopicMetrics, name=BytesOutPerSec, topic=(.+)><>Count
    name: kafka_broker_sent_bytes_total
    help: Bytes that consumers read.
    type: COUNTER
    labels: {topic: $1}
  - pattern: kafka.network<type=RequestMetrics, name=TotalTimeMs, request=Produce><>99thPercentile
    name: kafka_broker_produce_p99_seconds
    help: The 99th percentile of recent produce requests.
    type: GAUGE
    valueFactor: 0.001
  - pattern: kafka.log<type=Log, name=Size, topic=(.+), partition=(\d+)><>Value
    name: kafka_broker_log_size_bytes
    help: What a partition takes on disk.
    type: GAUGE
    labels: {topic: $1, partition: $2}
  - pattern: kafka.server<type=ReplicaManager, name=UnderReplicatedPartitions><>Value
    name: kafka_broker_under_replicated_partitions
    help: Partitions that it leads, and whose replicas are not all in sync.
    type: GAUGE
  - pattern: kafka.server<type=ReplicaManager, name=UnderMinIsrPartitionCount><>Value
    name: kafka_broker_under_min_isr_partitions
    help: Partitions that it leads, and that refuse writes for lack of replicas.
    type: GAUGE
  - pattern: kafka.controller<type=KafkaController, name=OfflinePartitionsCount><>Value
    name: kafka_controller_offline_partitions
    help: Partitions without a leader.
    type: GAUGE
  - pattern: kafka.controller<type=KafkaController, name=ActiveBrokerCount><>Value
    name: kafka_controller_active_brokers
    help: Brokers that are registered and not fenced.
    type: GAUGE
