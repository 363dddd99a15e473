"""Labelled pairs: the correction that they fit, the choice of pairs to label, and accuracy estimates."""
