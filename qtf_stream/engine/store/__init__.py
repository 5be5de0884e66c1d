"""What the engine holds, and how claims are added to it and removed."""
