"""What a run hands over: an object or an exported file, each checked against its decisions."""
