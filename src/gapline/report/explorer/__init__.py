"""What a reader can explore on the page, beyond the report's words: the timeline, what if, and each line's time."""
