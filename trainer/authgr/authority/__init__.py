"""Authority scoring: from a list of hosts to the table that rewards GRPO."""
