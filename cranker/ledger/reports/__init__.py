"""Reads the books for the operator."""
