import pytest


def mainly_on(database):
    """Runs a long test of `each_rig` on one database, and on the other in the extended tier."""
    others = {"sqlite", "postgres"} - {database}
    both = [database, *(pytest.param(each, marks=pytest.mark.extended) for each in others)]
    return pytest.mark.parametrize("new_database", both, indirect=True)
