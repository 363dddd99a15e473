"""XPath over JSON and XML alike, as mappings and merge rules use it. elementpath is the engine."""
