"""Column profiles, record id detection and schema matching."""
