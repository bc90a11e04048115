"""The parts that drills share: servers, workloads, readers, faults and the report."""
