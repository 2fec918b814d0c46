"""From launches to winners: check each config's outputs, then race the right ones."""
