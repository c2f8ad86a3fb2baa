"""What a reader can explore beyond the report's words: every event, the simulated steps, and the time on each line."""
