// Updates a model from an estimated batch.
#pragma once

#include "learn/estimator.h"
#include "learn/objective.h"
#include "nn/optimizer.h"

namespace pgcore {

struct UpdateSettings {
  size_t epochs = 1;  // 0 leaves the policy to the caller, as TRPO does
  size_t critic_epochs = 1;
  size_t minibatch_size = 0;  // 0 for the whole batch
  float value_coef = 0.5F;    // weighs the critics' squared errors, unless the loss has the value
  float adam_epsilon = 1e-8F;
  float max_grad_norm = 0;  // 0 turns clipping off
};

// Means over samples. Each is from the last pass of the part that gives it.
struct UpdateReport {
  double objective = 0;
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
  Learner(Estimator& source, bool adam, std::uint64_t seed);

  // Call it before anything else, and whenever they change. `loss` is the policy's.
  void configure(const UpdateSettings& rule, const Loss& loss);
  // If it throws, the weights and optimisers are as they were before.
  UpdateReport update(double lr, double critic_lr);

  // The gradient of the policy's loss over the whole batch, not applied. It is valid until the
  // next call.
  std::span<const float> gradient();
  // The mean Fisher matrix of the batch, times a direction.
  std::span<const float> fisher_product(const float* direction);
  // The gain in the surrogate objective and the mean KL, were the policy to move to `candidate`.
  std::pair<double, double> try_step(const float* candidate, float entropy_coef);

  void list_state(StateList& state);

  Estimator& estimator;
  double entropy = 0;  // the mean, from the last call of gradient()

 private:
  struct alignas(64) Network {
    std::string name;
    Range range;
    Optimizer optimizer;
    size_t epochs = 0;
    double rate = 0;
    double norm_sum = 0;
  };
  // Networks that share a layer or a loss, and so one pass. Each has a range of the gradient.
  struct Part {
    std::span<Network> networks;
    bool shares_layers;
    Objective objective;
    Gradient gradient;
    LossSums pass_sums = {};
  };
  using Parts = std::span<Part* const>;

  void add_part(std::span<Network> networks, const Pass& pass, std::vector<Loss> losses,
                bool shares_layers = false);
  [[nodiscard]] SampleColumns columns() const;
  void aim(Objective& objective, double minibatches, bool shares_layers) const;
  void run_passes(size_t minibatches);
  void require_working_policy();
  void run_pass(Parts parts, Samples samples, size_t minibatches, size_t epoch);
  void step(Workers workers, Parts parts, Samples samples, size_t epoch);
  void begin_step(Part& part, size_t epoch) const;
  Gradient& over_batch(TileGradient add);

  Model& model_;
  const Batch& batch_;
  std::uint64_t seed_;
  UpdateSettings settings_;
  std::vector<Network> networks_;  // the policy, then the critics
  std::vector<Part> parts_;
  std::optional<Objective> policy_objective_;
  Buffer<std::uint32_t> order_;
  double passes_ = 0;
};

}  // namespace pgcore
