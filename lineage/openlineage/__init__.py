"""OpenLineage: rendering and sending the hub's runs, and receiving events from other systems."""
