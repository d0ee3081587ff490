"""REINFORCE in a loop of one's own: pgcore collects and differentiates, NumPy does the rest."""

import pgcore
from pgcore.returns import reward_to_go

envs = pgcore.make_vec("CartPole-v1", num_envs=64, seed=0)
policy = pgcore.Policy.for_env(envs, hidden=(), seed=0)

for _ in range(100):
    batch = pgcore.rollout(policy, envs, episodes=64)
    valid = batch.valid  # episodes differ in length
    returns = reward_to_go(batch.rewards, batch.terminated, batch.truncated, gamma=0.99)[valid]
    advantages = (returns - returns.mean()) / returns.std()
    gradient = policy.grad_log_prob(batch.obs[valid], batch.actions[valid], advantages)
    policy.parameters += 0.05 * gradient / 64

print(pgcore.evaluate(policy, "CartPole-v1", deterministic=True))
