"""What gapline keeps on disk: recordings and saved tables."""
