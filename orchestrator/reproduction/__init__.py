"""Running a whole paper, and replaying an earlier study."""
