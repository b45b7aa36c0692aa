"""The typed records that commands return and save, and the words for their figures."""
