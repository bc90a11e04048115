"""Accounts that are topped up by card or bank, and pay one another."""
