"""Gets each round's events, and proves that they are the next ones."""
