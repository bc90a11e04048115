"""Topics that other producers write: their formats, and keeping one's place in them."""
