"""Turns raw records into valid claims, by mapping and checking their fields."""
