"""The match step: group the records of an entity type into clusters."""
