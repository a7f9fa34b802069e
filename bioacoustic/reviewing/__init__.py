"""Checking detections: what to hear next, the page, and what a random sample says about precision."""
