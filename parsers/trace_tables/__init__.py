"""The tidy tables, and how they are made from the events of any trace format."""
