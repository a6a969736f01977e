"""The standard tasks of the field, beside their published scores. See `__main__.py`."""
