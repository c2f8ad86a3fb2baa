"""The report model as markdown, terminal text, CSV and SVG. A renderer computes nothing about a trace."""
