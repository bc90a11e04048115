"""The operators that keep a query incrementally, one in each file, and the graph that runs them.

Operators pass changes: rows with a signed weight, which says how many copies come or go. A row
that comes is in the operator's new result, and a row that goes was in its old one, so no
expression ever sees a row that never existed. Spark evaluates every expression. Python only
counts copies, and moves entries of saved state.

To add an operator, subclass `base.Operator`, and choose it in `builder`. Whatever has no operator
of its own is kept by `general`, which is also the oracle that tests compare the others with.
"""
