"""Projections written in Python: DataFrame functions and folds. Importing it imports no Spark."""
