"""One column's values: text, numbers and times."""
