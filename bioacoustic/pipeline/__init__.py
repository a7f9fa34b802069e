"""The four slots, and the built-in components that fill them."""
