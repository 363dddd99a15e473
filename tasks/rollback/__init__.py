"""The rollback step: undo a job's writes."""
