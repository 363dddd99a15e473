"""The Spline Producer API: rendering and sending the hub's plans, and receiving plans from other systems."""
