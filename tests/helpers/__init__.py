"""These modules hold what several tests share."""
