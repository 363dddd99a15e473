"""Graph queries across plans: the upstream and downstream of a dataset, column or job."""
