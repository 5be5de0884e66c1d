"""What comes in: the schema, field mapping and validation."""
