"""Individual discrimination: counting IDIs, and showing some."""
