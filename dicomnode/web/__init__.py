"""The console: pages, a JSON API and metrics, in a process of its own."""
