"""Typed reads of a snapshot. Each repository contains the SQL for one kind of record."""
