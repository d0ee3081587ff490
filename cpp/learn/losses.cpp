#include "learn/losses.h"

namespace pgcore {
namespace {

constexpr float kMaxLogRatio = 20;

XSIMD_INLINE Vec sum_lanes(const TileRow& row, size_t count) {
  Vec sum(0.0F);
  for (size_t s = 0; s < count; s += kLanes) {
    sum += where(first_lanes(count - s), load(&row[s]), Vec(0.0F));
  }
  return sum;
}

XSIMD_INLINE Vec log_ratio(const TileRow& now, const TileRow& old, size_t s, size_t count) {
  const Vec change = clamp(load(&now[s]) - load(&old[s]), -kMaxLogRatio, kMaxLogRatio);
  return where(first_lanes(count - s), change, Vec(0.0F));
}

// Turns advantages into the weights that make sum weights * log pi have PPO's gradient.
void weigh_by_ratio(const TileRow& now, const TileRow& old, size_t count, float clip,
                    TileRow& weights, LossSums& sums) {
  Vec kl(0.0F);
  Vec clipped(0.0F);
  for (size_t s = 0; s < count; s += kLanes) {
    const Vec change = log_ratio(now, old, s, count);
    const Vec ratio = xsimd::exp(change);
    const Vec advantage = load(&weights[s]);
    const Mask outside = xsimd::abs(ratio - 1.0F) > Vec(clip);
    const Mask gaining = (ratio - 1.0F) * advantage > Vec(0.0F);
    store(&weights[s], where(outside & gaining, Vec(0.0F), ratio * advantage));
    kl += ratio - 1.0F - change;
    clipped += where(outside, Vec(1.0F), Vec(0.0F));
  }
  sums.add(LossSums::kKl, kl);
  sums.add(LossSums::kClipped, clipped);
}

}  // namespace

void PolicyLoss::operator()(Samples samples, size_t worker, float* gradient, LossSums& sums) const {
  const Distribution& distribution = policy.distribution;
  const float* parameters = policy.parameters.data();
  const bool ratios = data.old_log_probs != nullptr;
  PolicyTile& tile = policy.load(worker, data.obs, samples);
  gather(data.actions, policy.spaces.action_width(), samples, tile.head.actions.data());
  TileRow weights = gather(data.weights, samples);
  policy.forward(parameters, tile);
  distribution.prepare(tile.head, ratios || report_entropy || entropy_coef != 0);
  if (ratios) {
    weigh_by_ratio(distribution.log_prob(tile.head), gather(data.old_log_probs, samples),
                   samples.count, clip, weights, sums);
  }
  if (report_entropy) {
    sums.add(LossSums::kEntropy, sum_lanes(distribution.entropy(tile.head), samples.count));
  }
  for (size_t s = 0; s < samples.count; s += kLanes) store(&weights[s], load(&weights[s]) * scale);
  distribution.backward(tile.head, weights, scale * entropy_coef, tile.net.output_deltas.data(),
                        gradient + policy.network.size());
  policy.network.backward(parameters, tile.net, gradient);
}

void ValueLoss::operator()(Samples samples, size_t worker, float* gradient, LossSums& sums) const {
  TileRow errors = gather(targets, samples);
  const TileRow values = critic.forward(worker, obs, actions, samples);
  Vec squares(0.0F);
  for (size_t s = 0; s < samples.count; s += kLanes) {
    const Vec error =
        where(first_lanes(samples.count - s), load(&errors[s]) - load(&values[s]), Vec(0.0F));
    squares += error * error;
    store(&errors[s], error * scale);
  }
  sums.add(LossSums::kObjective, squares);
  critic.backward(worker, errors, gradient);
}

void FisherProduct::operator()(Samples samples, size_t worker, float* product,
                               LossSums& /*sums*/) const {
  const float* parameters = policy.parameters.data();
  const size_t log_std = policy.network.size();
  PolicyTile& tile = policy.load(worker, obs, samples);
  policy.forward(parameters, tile);
  policy.distribution.prepare(tile.head, false);
  policy.network.tangent(parameters, direction, tile.net);
  policy.distribution.fisher(tile.head, scale, direction + log_std, tile.net.output_deltas.data(),
                             product + log_std);
  policy.network.backward(parameters, tile.net, product);
}

void TrialStep::operator()(Samples samples, size_t worker, float* /*unused*/,
                           LossSums& sums) const {
  const Distribution& distribution = policy.distribution;
  const size_t count = samples.count;
  PolicyTile& tile = policy.load(worker, data.obs, samples);
  gather(data.actions, policy.spaces.action_width(), samples, tile.head.actions.data());
  const auto log_probs_at = [&](const float* parameters) {
    policy.forward(parameters, tile);
    distribution.prepare(tile.head, true);
    return distribution.log_prob(tile.head);
  };
  const TileRow old = log_probs_at(policy.parameters.data());
  const TileRow old_entropy = distribution.entropy(tile.head);
  const float* old_log_std = tile.head.log_std;
  float* old_outputs = tile.net.output_deltas.data();  // free, as there is no backward pass
  std::copy_n(tile.head.outputs, distribution.outputs() * kTile, old_outputs);
  const TileRow now = log_probs_at(candidate);
  const TileRow weights = gather(data.weights, samples);
  Vec gain = entropy_coef *
             (sum_lanes(distribution.entropy(tile.head), count) - sum_lanes(old_entropy, count));
  for (size_t s = 0; s < count; s += kLanes) {
    gain += load(&weights[s]) * (xsimd::exp(log_ratio(now, old, s, count)) - 1.0F);
  }
  sums.add(LossSums::kObjective, gain);
  sums.add(LossSums::kKl, sum_lanes(distribution.kl(old_outputs, old_log_std, tile.head), count));
}

}  // namespace pgcore
