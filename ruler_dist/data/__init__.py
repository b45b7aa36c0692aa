"""Tables: sources, splits, partitions and the inference of features."""
