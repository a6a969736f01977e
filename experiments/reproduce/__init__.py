"""Repeats three findings of Neural MMO 1.0 (Suarez, Du, Isola and Mordatch, 2019)."""
