"""Users' tables and lists, and the demo's sample."""
