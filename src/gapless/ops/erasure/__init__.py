"""Erases events or fields from every copy that Gapless has made, and checks that it has."""
