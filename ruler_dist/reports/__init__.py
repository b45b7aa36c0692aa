"""What a command leaves behind: records, checkpoints, pages and the run folder."""
