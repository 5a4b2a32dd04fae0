"""What is measured after each step of a rollout."""
