"""What the robust methods add to EM for a crowd: safeguards, and the use of known answers."""
