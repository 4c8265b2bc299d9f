"""The rules of a table: a recoding to its free columns, and back."""
