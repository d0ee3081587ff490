// From a batch to each sample's weight in the policy gradient, and the critics' targets.
#pragma once

#include "learn/returns.h"
#include "learn/statistics.h"
#include "policy/critic.h"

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
  // With `action_critic`, its q(s, a) stands in for the return.
  Estimator(Policy& owner, const Trajectory& source, Critic* state_critic, Critic* action_critic,
            AllReduce across);

  void configure(const EstimatorSettings& rule);
  // Fills `values`, `targets` and `advantages`. With `learn`, the reward scale, the reward rate
  // and the running baseline take this batch in; without, the estimator stays as it is.
  void estimate(bool learn);
  // Turns `advantages`, which the caller may have replaced, into the samples' weights.
  void weigh();
  std::vector<size_t> observe() { return observe_batch(policy.normalizer, batch, sums_); }
  [[nodiscard]] float reward_scale() const;
  void list_state(StateList& state);

  Policy& policy;
  const Trajectory& batch;
  Critic* const critic;
  Critic* const q_critic;
  EstimatorSettings settings;
  const AllReduce reduce;

  // By slot, in units of scaled reward.
  Buffer<float> values;
  Buffer<float> final_values;
  Buffer<float> targets;
  Buffer<float> advantages;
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
  void evaluate_critic();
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
