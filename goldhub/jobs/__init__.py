"""The job and step runtime: inputs, batch commits, checkpoints, leases and recovery."""
