"""What services call, with no Spark: appends and reads, consumers, producers and `Table`.

It may import `tables` and the packages below that, but not `projector`.
"""
