"""The pipeline's reports: a page for each workload, and the roll-ups that span them."""
