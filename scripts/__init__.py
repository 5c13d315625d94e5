"""These scripts maintain the project, and are not part of the wheel."""
