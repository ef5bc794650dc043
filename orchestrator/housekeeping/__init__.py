"""What a workspace holds, and what it can do without."""
