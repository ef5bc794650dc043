"""What the two layouts of a user's own data share: tables, class vectors and drawn splits."""
