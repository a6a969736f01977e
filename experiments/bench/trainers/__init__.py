"""One module per trainer. `start(job)` yields its `Iterate`, and facts for the table.

The facts are complete when its context has ended.
"""
