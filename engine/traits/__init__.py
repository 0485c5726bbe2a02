"""Compute the traits of one plant from its pixel arrays.

Queries import the trait families for their declarations, so each family imports its kernels on first use.
"""
