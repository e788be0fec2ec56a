"""Results as text, JSON, CSV, Markdown, JUnit XML and HTML."""
