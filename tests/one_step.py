"""One plain gradient step on known advantages and targets, beside finite differences in float64."""

import numpy as np
import reference

import pgcore

PLAIN = {
    **{"optimizer": "sgd", "lr": 0.5, "max_grad_norm": 0, "num_envs": 7, "num_steps": 11},
    **{"normalize_obs": False, "normalize_advantages": False, "scale_rewards": False},
}


class OneStep:
    """`theta` is the policy's parameters, then the critic's. `step` is their change, over lr."""

    def __init__(self, env, config):
        self.rng = rng = np.random.default_rng(0)
        self.trainer = trainer = pgcore.Trainer(env, config, advantage_fn=self._estimate)
        networks = trainer.policy, trainer.critic
        for network in networks:
            network.parameters = rng.normal(0, 0.2, network.size)
        self.theta = np.concatenate([network.parameters for network in networks], dtype=float)
        self.metrics = trainer.step()
        after = np.concatenate([network.parameters for network in networks])
        self.step = (after - self.theta) / config.lr
        self._actor = reference.like_policy(trainer.policy)
        self._critic = reference.Value(trainer.policy, trainer.critic.hidden)

    def _estimate(self, batch, values):
        self.batch = batch
        self.advantages, self.targets = self.rng.normal(size=(2, values.size))
        return self.advantages.reshape(values.shape), self.targets.reshape(values.shape)

    def rows(self, theta):
        """Each sample's log-probability, entropy and value."""
        batch, policy = self.batch, self.trainer.policy
        x = reference.features(policy.observation_space, batch.obs)
        mask = None if batch.masks is None else batch.masks.reshape(len(x), -1)
        acting, valuing = np.split(theta, [policy.size])
        if self.trainer.config.shared_trunk:
            valuing = reference.with_head(self._critic.net, acting, valuing)
        return (
            self._actor.log_prob(acting, x, batch.actions, mask),
            self._actor.entropy(acting, x, mask),
            self._critic(valuing, x),
        )

    def descent(self, loss):
        """Minus the gradient of the mean of loss(log_prob, entropy, value)."""
        return -reference.finite_differences(lambda at: loss(*self.rows(at)).mean(), self.theta)
