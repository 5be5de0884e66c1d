"""This package turns records of any shape into rows that hold one claim each."""
