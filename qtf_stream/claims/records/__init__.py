"""Turns records of any shape into rows that hold one claim each."""
