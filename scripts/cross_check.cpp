// Checks the core without Python: gradients against finite differences, learning, and threads.
#include <cstdio>

#include "base/float_mode.h"
#include "check/known_answers.h"
#include "envs/classic_control.h"
#include "learn/learner.h"
#include "learn/losses/clipped.h"
#include "learn/losses/score.h"
#include "model/queries.h"
#include "rollout/collector.h"

namespace {

using namespace pgcore;

// Adds tanh layers that read the observation, then a linear one that writes `output`.
void add_mlp(std::vector<LayerSpec>& layers, const std::string& network,
             const std::vector<size_t>& hidden, const std::string& output, size_t width) {
  std::string source = "dense";
  for (const size_t units : hidden) {
    const std::string target = network + std::to_string(layers.size());
    layers.push_back(
        {"dense", network, {std::exchange(source, target)}, target, units, "tanh", true, {}});
  }
  layers.push_back({"dense", network, {source}, output, width, "identity", true, {}});
}

void randomize(std::span<float> values, std::uint64_t seed, double scale) {
  Random random = Random::seeded(seed, Purpose::kQueries, 0);
  for (float& value : values) value = static_cast<float>(scale * random.normal());
}

// The largest gap between the gradient of sum_s w_s log pi and its central differences.
double gradient_error(const Spaces& spaces) {
  constexpr size_t kCount = 37;
  constexpr float kNudge = 1e-2F;
  const size_t means = spaces.continuous();
  std::vector<LayerSpec> layers;
  add_mlp(layers, "policy", {19, 7}, means > 0 ? "mean" : "logits", means + spaces.logits());
  if (means > 0)
    layers.push_back({"constant", "policy", {}, "log_std", means, "identity", false, {}});
  Context context(1);
  Model policy(context, spaces, layers, spaces.dense);
  const size_t width = spaces.action_width();
  const Buffer<float> obs(kCount, spaces.dense);
  const Buffer<float> actions(kCount, width);
  const Buffer<float> weights(kCount);
  const Buffer<float> logs(kCount);
  randomize(policy.parameters.span(), 1, 0.3);
  randomize(obs.span(), 2, 1);
  randomize(weights.span(), 3, 1.0 / kCount);
  const Observations table{{obs.data(), spaces.dense, 1}};
  const Table taken{actions.data(), width, 1};
  act(policy, table, kCount, 4, taken);

  Objective scores(policy, policy.acting, {score_loss(0)});
  scores.data = {{table, taken.read_only()}, weights.data()};
  Gradient gradient({policy.range_of("policy")}, scores.sample_cost());
  gradient.samples = Samples::run(0, kCount);
  gradient.add = std::cref(scores);
  Gradient::accumulate({context.pool}, {}, std::array{&gradient});
  const auto objective = [&](size_t i, float value) {
    const float before = std::exchange(policy.parameters[i], value);
    log_probs(policy, table, taken.read_only(), kCount, {logs.data()});
    policy.parameters[i] = before;
    return std::inner_product(logs.data(), logs.data() + kCount, weights.data(), 0.0);
  };
  double worst = 0;
  for (size_t i = 0; i < policy.parameters.size(); ++i) {
    const float at = policy.parameters[i];
    const double slope = (objective(i, at + kNudge) - objective(i, at - kNudge)) / (2 * kNudge);
    worst = std::max(worst, std::abs(slope - gradient.values(0)[i]));
  }
  return worst;
}

// PPO on CartPole: the final weights, and the mean return of 33 episodes.
std::pair<std::vector<float>, double> train(size_t threads) {
  const auto env = make_classic_control("CartPole-v1", Blocks::for_threads(33));
  std::vector<LayerSpec> layers;
  add_mlp(layers, "policy", {16}, "logits", 2);
  add_mlp(layers, "critic", {16}, "value", 1);
  Context context(threads);
  Model policy(context, env->traits.spaces, layers, env->traits.spaces.dense);
  randomize(policy.parameters_of("policy"), 1, 0.2);
  randomize(policy.parameters_of("critic"), 2, 0.2);
  Collector collector(*env);
  collector.seed(0, 0);
  Estimator estimator(policy, collector.batch);
  estimator.configure({.gamma = 0.99F,
                       .lambda = 0.95F,
                       .bootstrap = true,
                       .baseline = Baseline::kValue,
                       .scale_rewards = true,
                       .normalize = true});
  Learner learner(estimator, true, 0);
  learner.configure({.epochs = 4, .critic_epochs = 4, .minibatch_size = 528},
                    clipped_loss(0.2F, 0));
  for (int iteration = 0; iteration < 40; ++iteration) {
    collector.collect(policy, {.steps = 64, .time_limit = 500});
    estimator.estimate(true);
    estimator.weigh();
    learner.update(5e-3, 5e-3);
    estimator.observe();
  }
  const Tally tally =
      collector.collect(policy, {.episodes = 33, .time_limit = 500, .deterministic = true});
  const auto weights = policy.parameters.span();
  return {{weights.begin(), weights.end()}, tally.return_sum / 33};
}

}  // namespace

int main() {
  const FloatMode mode(FloatMode::flushing());
  const double softmax = gradient_error({5, {}, {3, 2}, {}, {}});
  const double gaussian = gradient_error({5, {}, {}, {-2, 0}, {2, 1}});
  const auto [weights, mean_return] = train(1);
  const bool same_bits = train(5).first == weights;
  std::printf("%s: gradient errors %.1e and %.1e, return %.1f, same bits on 1 and 5 threads: %s\n",
              xsimd::default_arch::name(), softmax, gaussian, mean_return,
              same_bits ? "yes" : "no");
  const auto wrong = wrong_answers();
  for (const auto& name : wrong) std::printf("wrong results in %s\n", name.c_str());
  return wrong.empty() && softmax < 1e-3 && gaussian < 1e-3 && mean_return >= 475 && same_bits ? 0
                                                                                               : 1;
}
