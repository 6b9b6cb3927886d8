"""Check dense labels before they teach: refuse faulty ones, and mark what they leave undrawn."""
