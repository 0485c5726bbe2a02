"""Data definitions: settings, ledger records, tables, trait declarations, model cards and errors."""
