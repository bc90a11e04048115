"""What the settings of a foreign topic add to a projection over it."""
