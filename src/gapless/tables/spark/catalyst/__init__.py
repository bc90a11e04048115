"""All use of Spark's non-public plans, behind plain Python classes.

No expression is ever translated. Spark's optimizer types a query and removes its correlation, and
each node of that plan is then run by Spark itself, on other rows.

- `optimizer` gives a query's optimized plan, with one rule for ties.
- `reading` turns that plan into the classes of `nodes`, once `determinism` has accepted it.
- `expressions` and `reruns` run Spark's expressions and nodes on any DataFrame.
- `prepared` plans a function of DataFrames once, and runs it on many Arrow tables.
"""
