"""The liver and its lesions on CT."""
