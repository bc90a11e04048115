"""A BigQuery table as a sink. It needs the optional extra `bigquery`."""
