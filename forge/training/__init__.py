"""The runners, and what a run needs around its loop: set-up, placement, resume and stopping."""
