"""The report model as markdown, HTML, terminal text, JSON, CSV and SVG. A renderer computes nothing about a trace."""
