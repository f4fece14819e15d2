"""How the layerwise models are trained: a stack of convex solves, and its open settings."""
