"""Runs one job, folder in and folder out. It never sees the ledger, spool or configuration."""
