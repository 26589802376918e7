"""The verbs: open, convert, compare, inspect and write. They know no format by name."""
