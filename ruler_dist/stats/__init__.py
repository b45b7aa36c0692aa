"""Statistics on plain arrays. Nothing here knows of models, rows or configs."""
