// A policy and its critics: observation statistics, a graph of layers and an action distribution.
#pragma once

#include "base/context.h"
#include "base/random.h"
#include "model/distribution.h"
#include "nn/graph.h"
#include "nn/normalizer.h"

namespace pgcore {

// One thread's scratch.
struct alignas(64) ModelTile {
  Tile net;
  DistributionTile head;
};

// Only q reads the actions.
struct Inputs {
  Observations obs;
  ConstTable actions = {};
};

// The dense features and the tables that the policy sees, where the critics see more.
struct Shown {
  std::vector<size_t> dense;
  std::vector<size_t> tables;
};

// The layers behind the action distribution, behind one critic's output, or behind both.
struct Pass {
  Route route;
  bool acts = false;
  std::optional<size_t> value;  // that output's node
  size_t cost = 0;              // rough cycles for one sample, forward
};

// The graph's inputs are "dense", "indices", "dense_and_actions" (continuous ones) and "choices"
// (discrete ones), and "group" is free for a layer to fill. Its outputs are "logits", "mean" and
// "log_std" in the network "policy", "value" in "critic", and "q" in "q_critic".
// "shown_dense" and "shown_indices" are those of the first two that a Shown lists.
class Model {
 public:
  // Dense features come in groups of `group_width`, which are all scaled alike.
  Model(Context& runs_in, Spaces description, const std::vector<LayerSpec>& layers,
        size_t group_width, Shown shown = {});

  [[nodiscard]] Pass pass(bool acts, const std::string& value = {}) const;
  [[nodiscard]] Range range_of(const std::string& network) const;
  [[nodiscard]] std::span<float> parameters_of(const std::string& network) const;

  // Loads one tile of samples into the worker's scratch.
  ModelTile& load(const Pass& pass, size_t worker, const Inputs& inputs, const Samples& samples);
  // The action distribution, for callers that take no gradient. `weights` are the policy's.
  // Throws if the outputs are not finite.
  DistributionTile& infer(const float* weights, size_t worker, const Inputs& inputs,
                          const Samples& samples);
  // One tile's row of a critic's output, valid until the worker's next load.
  const float* values(const Pass& pass, size_t worker, const Inputs& inputs,
                      const Samples& samples);
  // out[sample] = that output, for any number of samples, on all threads.
  void evaluate(const Pass& pass, Inputs inputs, Samples samples, float* out);
  // Outside its range a constant log-std has no gradient, and could never come back.
  void keep_log_std_in_range() const;
  void list_state(StateList& state);

  Context& context;
  const Spaces spaces;
  const Graph graph;
  const Pass acting;
  Distribution distribution;
  Normalizer normalizer;
  const Buffer<float> parameters;  // the policy's come first
  std::uint64_t draws = 0;         // actions that act() has sampled

 private:
  [[nodiscard]] std::optional<size_t> output(const std::string& name, size_t width) const;
  [[nodiscard]] Range constant_log_std() const;
  ModelTile& scratch(size_t worker);
  void load_actions(ConstTable actions, Samples samples, float* rows) const;

  Shown shown_;
  Range log_std_;
  std::vector<std::unique_ptr<ModelTile>> tiles_;  // each made by its worker, when first needed
};

}  // namespace pgcore
