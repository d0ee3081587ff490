// From a batch to each sample's weight in the policy gradient, and the critics' targets.
#pragma once

#include "learn/returns.h"
#include "learn/statistics.h"
#include "model/model.h"

namespace pgcore {

enum class Baseline : std::uint8_t { kNone, kMean, kLeaveOneOut, kRunningMean, kValue };

struct EstimatorSettings {
  float gamma = 1;
  float lambda = 1;
  size_t n_steps = 0;
  bool bootstrap = false;
  bool whole_return = false;  // every step gets its episode's return, not the reward-to-go
  Baseline baseline = Baseline::kNone;
  bool discount_steps = false;  // step t weighs gamma^t
  bool differential = false;    // rewards less the reward rate, undiscounted
  double reward_rate_lr = 0;
  double objective_scale = 1;
  bool scale_rewards = false;
  bool normalize = false;
};

class Estimator {
 public:
  // If the model has a q, that stands in for the return. It adds its columns to the batch.
  Estimator(Model& learning, Batch& source);

  void configure(const EstimatorSettings& rule);
  // Fills `values`, `targets` and `advantages`. With `learn`, the reward scale, the reward rate
  // and the running baseline take this batch in; without, the estimator stays as it is.
  void estimate(bool learn);
  // Turns `advantages` into the samples' weights. The caller may have replaced them, and
  // `targets`.
  void weigh();
  std::vector<size_t> observe() { return observe_batch(model.normalizer, batch, sums_); }
  [[nodiscard]] float reward_scale() const;
  [[nodiscard]] Inputs inputs() const {
    return {batch.observations(), batch.actions.table().read_only()};
  }
  void list_state(StateList& state);

  Model& model;
  const Batch& batch;
  const std::optional<Pass> critic;
  const std::optional<Pass> q_critic;
  EstimatorSettings settings;

  // In units of scaled reward.
  const Column& values;
  const Column& final_values;
  const Column& targets;
  const Column& advantages;
  double total_steps = 0;  // over all processes
  double divisor = 1;      // the gradient is the weighted sum of scores over this
  double explained_variance = 0;
  double reward_rate = 0;

 private:
  // A stretch of one episode: `length` slots, `stride` apart.
  struct Segment {
    size_t first;
    size_t stride;
    size_t length;
    std::int32_t age;  // of the episode at its first slot
    size_t lane;
    [[nodiscard]] size_t end() const { return first + stride * length; }
  };

  template <class Visit>
  void for_each_segment(size_t block, Visit visit) const;
  template <class Change>
  void change_advantages(Change change);
  void count_samples();
  void update_reward_scale();
  void evaluate_critic(const Pass& pass);
  void explain_variance();
  void compute_targets();
  void subtract_baseline(bool learn);
  void leave_one_out(double sum, double count);
  void update_reward_rate();

  BatchSums sums_;
  RunningMoments return_moments_{1};
  LaneArray<double> running_return_;
  RunningMoments baseline_moments_{1};
  double rate_batches_ = 0;
};

}  // namespace pgcore
