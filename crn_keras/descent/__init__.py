"""How a `CRN` is trained: its recipes, its schedules, and projecting between steps."""
