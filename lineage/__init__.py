"""One plan model, its Spline and OpenLineage renderings, and their delivery."""
