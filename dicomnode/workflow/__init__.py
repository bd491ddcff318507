"""The node: spool, ledger, jobs and delivery."""
