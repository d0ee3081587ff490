"""How each family of algorithms collects a batch and updates the policy from it."""
