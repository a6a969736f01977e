"""Whether exported policies get the same returns where torch is not installed."""
