"""What is changed before each step of a rollout, to test how robust a policy is."""
