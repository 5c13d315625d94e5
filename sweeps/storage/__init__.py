"""What a sweep keeps on disk. Only the driver writes, and nothing stored is ever executed."""
