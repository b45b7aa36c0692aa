"""``repair``: its plan, its phases, its checkpoints and its verdict."""
