#include "policy/queries.h"

namespace pgcore {
namespace {

template <class Answer>
void query(Policy& policy, Observations obs, size_t count, Answer answer) {
  for_each_tile(policy.pool, Samples::run(0, count), policy.cost(),
                [&](Samples samples, size_t worker) {
                  PolicyTile& tile = policy.load(worker, obs, samples);
                  policy.infer(policy.parameters.data(), tile);
                  answer(samples, tile.head);
                });
}

}  // namespace

void act(Policy& policy, Observations obs, size_t count, std::optional<std::uint64_t> seed,
         Table actions) {
  const std::uint64_t first_draw = std::exchange(policy.draws, policy.draws + (seed ? count : 0));
  query(policy, obs, count, [&](Samples samples, DistributionTile& head) {
    if (seed) {
      for (size_t s = 0; s < samples.count; s += kLanes) {
        LaneRandom random = LaneRandom::seeded(*seed, Purpose::kQueries, first_draw + samples[s],
                                               samples.count - s);
        policy.draw_noise(random, head.noise.data() + s, kTile);
      }
      policy.distribution.prepare(head, false);
      policy.distribution.sample(head);
    } else {
      policy.distribution.mode(head);
    }
    policy.distribution.clip(head);
    scatter(head.actions.data(), policy.spaces.action_width(), samples, actions);
  });
}

void probs(Policy& policy, Observations obs, size_t count, Table out) {
  query(policy, obs, count, [&](Samples samples, DistributionTile& head) {
    policy.distribution.prepare(head, false);
    scatter(head.probs.data(), policy.spaces.logits(), samples, out);
  });
}

void log_probs(Policy& policy, Observations obs, ConstTable actions, size_t count, Table out) {
  query(policy, obs, count, [&](Samples samples, DistributionTile& head) {
    gather(actions, policy.spaces.action_width(), samples, head.actions.data());
    policy.distribution.prepare(head, true);
    scatter(policy.distribution.log_prob(head).data(), 1, samples, out);
  });
}

void entropies(Policy& policy, Observations obs, size_t count, Table out) {
  query(policy, obs, count, [&](Samples samples, DistributionTile& head) {
    policy.distribution.prepare(head, true);
    scatter(policy.distribution.entropy(head).data(), 1, samples, out);
  });
}

}  // namespace pgcore
