// Updates a policy and its critics from an estimated batch.
#pragma once

#include "learn/estimator.h"
#include "learn/losses.h"
#include "nn/optimizer.h"

namespace pgcore {

struct UpdateSettings {
  size_t epochs = 1;  // 0 leaves the policy to the caller, as TRPO does
  size_t critic_epochs = 1;
  size_t minibatch_size = 0;  // 0 for the whole batch
  float clip = 0;             // positive for PPO's objective
  float entropy_coef = 0;
  OptimizerSettings optimizer;
  std::uint64_t seed = 0;
};

// Means over samples. Those of the policy are from its last pass.
struct UpdateReport {
  double entropy = 0;
  double kl = 0;
  double clip_fraction = 0;
  double grad_norm = 0;
  double value_loss = 0;
};

// The order in which one pass takes the samples.
void shuffle(std::span<std::uint32_t> slots, std::uint64_t seed, std::uint64_t pass);

class Learner {
 public:
  Learner(Estimator& source, bool adam);

  void configure(const UpdateSettings& rule);
  // If it throws, the weights and optimisers are as they were before.
  UpdateReport update(double lr, double critic_lr);

  // The policy gradient of the whole batch, not applied. It is valid until the next call.
  std::span<const float> gradient();
  // The mean Fisher matrix of the batch, times a direction.
  std::span<const float> fisher_product(const float* direction);
  // The gain in the surrogate objective and the mean KL, were the policy to move to `candidate`.
  std::pair<double, double> try_step(const float* candidate);

  void list_state(StateList& state);

  Estimator& estimator;
  double entropy = 0;  // the mean, from the last call of gradient()

 private:
  struct Part {
    Part(std::string label, const Buffer<float>& weights, size_t forward_cost, bool adam);

    std::string name;
    std::span<float> parameters;
    size_t epochs = 0;
    Gradient gradient;
    Optimizer optimizer;
    double rate = 0;
    LossSums pass_sums;
    double norm_sum = 0;
  };

  [[nodiscard]] PolicyLoss policy_loss(double minibatches) const;
  void run_passes(size_t minibatches);
  void require_working_policy();
  void run_pass(std::span<Part* const> parts, Samples samples, size_t minibatches);
  void step(Workers workers, std::span<Part* const> parts, Samples samples);
  Gradient& over_batch(TileLoss loss);

  Policy& policy_;
  const Trajectory& batch_;
  UpdateSettings settings_;
  std::vector<Part> parts_;  // the policy, then the critics
  Buffer<std::uint32_t> order_;
  double passes_ = 0;
};

}  // namespace pgcore
