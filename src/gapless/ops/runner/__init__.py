"""`gapless run`: relays and projectors, each in a thread of its own, so none can stop another."""
