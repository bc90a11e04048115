"""A consumer that handles each event once and in order, with retries and dead letters."""
