"""Sweeps, and the statistics, figures and tables that compare runs."""
