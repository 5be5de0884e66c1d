"""This package simulates crowds and cities, whose truths are therefore known."""
