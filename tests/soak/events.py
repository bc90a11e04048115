"""The events.py of each of the soak's projects."""

import gapless


class Paid(gapless.Event, log="payments"):
    cents: int
