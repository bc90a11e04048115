"""What a projection is: how its table follows from a log, all at once and step by step."""
