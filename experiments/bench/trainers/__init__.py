"""One module per trainer. `start(job)` yields its `Iterate`, and facts for the table."""
