"""What drills are made of: servers, workloads, readers, faults and the report."""
