"""Metrics, logs and health: they observe and decide nothing."""
