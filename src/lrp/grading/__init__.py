"""From prompts to graded outcomes: collect, fan out, verify and judge."""
