"""This package turns raw records into valid claims, by mapping and checking their fields."""
