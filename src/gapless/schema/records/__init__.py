"""Reads foreign topics' Avro, Protobuf and JSON records, and infers columns from them."""
