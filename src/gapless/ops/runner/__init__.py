"""`gapless run` runs sources, relays, projectors and sinks, each in a thread of its own."""
