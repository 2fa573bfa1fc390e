"""Quality, from offline recall to a launch decision."""
