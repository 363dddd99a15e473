"""Entity maintenance: incremental matching, steward decisions, history and erasure."""
