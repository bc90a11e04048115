"""SQL projections: reads a query's text, checks it, and fingerprints it, all without Spark."""
