"""What the service shows of the past: final rows by place, their claims, and flags."""
