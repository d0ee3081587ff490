#include "learn/objective.h"

namespace pgcore {
namespace {

XSIMD_INLINE void zero_past(size_t count, float* row) {
  const size_t whole = count / kLanes * kLanes;
  if (whole == count) return;
  store(row + whole, where(first_lanes(count - whole), load(row + whole), Vec(0.0F)));
}

XSIMD_INLINE void scale_into(const float* row, float scale, size_t count, float* to) {
  for (size_t s = 0; s < count; s += kLanes) store(to + s, load(row + s) * scale);
  zero_past(count, to);
}

}  // namespace

Objective::Objective(Model& model, Pass pass, std::vector<Loss> losses, size_t first)
    : model_(&model), pass_(std::move(pass)), losses_(std::move(losses)), first_(first) {
  for (const Loss& loss : losses_) {
    uses_.policy |= loss.uses.policy;
    uses_.ratio |= loss.uses.ratio;
    uses_.entropy |= loss.uses.entropy;
    uses_.value |= loss.uses.value;
    uses_.target |= loss.uses.value || loss.uses.target;
  }
  require(uses_.policy == pass_.acts && uses_.value == pass_.value.has_value(),
          "the losses do not fit the model's outputs");
}

void Objective::fill_rows(ModelTile& tile, Samples samples, LossRows& rows, LossSums& sums) const {
  const Distribution& distribution = model_->distribution;
  const size_t count = samples.count;
  if (uses_.target) gather({data.targets}, 1, samples, rows.target.data());
  if (pass_.value) {
    scale_into(tile.net.nodes[*pass_.value].values.data(), 1, count, rows.value.data());
    Vec squares(0.0F);
    for (size_t s = 0; s < count; s += kLanes) {
      const Vec error = load(&rows.target[s]) - load(&rows.value[s]);
      squares += error * error;
    }
    sums.add(LossSums::kSquaredError, squares);
  } else if (uses_.target) {
    rows.value = {};
  }
  if (!pass_.acts) return;
  gather(data.inputs.actions, model_->spaces.action_width(), samples, tile.head.actions.data());
  gather({data.advantages}, 1, samples, rows.advantage.data());
  const bool entropies = reports_entropy || uses_.entropy;
  distribution.prepare(tile.head, uses_.ratio || entropies);
  if (uses_.ratio) {
    gather({data.old_log_probs}, 1, samples, rows.old_log_prob.data());
    distribution.log_prob(tile.head, rows.log_prob);
    zero_past(count, rows.log_prob.data());
  }
  if (entropies) {
    distribution.entropy(tile.head, rows.entropy);
    zero_past(count, rows.entropy.data());
    sums.add(LossSums::kEntropy, sum_lanes(rows.entropy, count));
  }
}

void Objective::operator()(Samples samples, size_t worker, float* gradient, LossSums& sums) const {
  const float* parameters = model_->parameters.data();
  const size_t count = samples.count;
  ModelTile& tile = model_->load(pass_, worker, data.inputs, samples);
  pass_.route.forward(parameters, tile.net);
  LossRows rows;
  fill_rows(tile, samples, rows, sums);
  Slopes slopes;
  for (const Loss& loss : losses_) loss.slopes(count, rows, slopes, sums);
  if (pass_.value) {
    scale_into(slopes.value.data(), value_scale, count, tile.net.nodes[*pass_.value].deltas.data());
  }
  if (pass_.acts) {
    scale_into(slopes.log_prob.data(), policy_scale, count, slopes.log_prob.data());
    float* by_entropy = slopes.entropy.data();
    if (uses_.entropy) scale_into(by_entropy, policy_scale, count, by_entropy);
    model_->distribution.backward(tile.head, slopes.log_prob,
                                  uses_.entropy ? &slopes.entropy : nullptr);
  }
  pass_.route.backward(parameters, tile.net, gradient, first_);
}

}  // namespace pgcore
