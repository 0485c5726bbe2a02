"""Runs and their plans, with the measurement and scoring stages as plain functions."""
