"""The experiment ledger: two Markdown files that commands and people both edit."""
