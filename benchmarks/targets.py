"""The ratio that each benchmark should reach."""

TARGETS = {
    "append-8": 2.0,
    "append-bulk": 2.0,
    "relay": 0.5,
    "rows": 1.5,
    "aggregate": 1.2,
    "quix": 10.0,
    "floor": 0.6,
    "latency": 4.0,
    "shared": 5.0,
    "join-change": 10.0,
    "join-flink": 1.0,
    "import": 2.5,
    "rebuild": 3.0,
    "audit": 3.0,
}
