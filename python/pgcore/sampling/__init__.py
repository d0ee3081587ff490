"""Running a policy: rollouts, evaluation and returns."""
