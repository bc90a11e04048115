"""`gapless audit` compares each topic with the store, and each table with a fresh computation."""
