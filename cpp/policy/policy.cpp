#include "policy/policy.h"

#include <utility>

namespace pgcore {
namespace {

Spaces validated(Spaces spaces, bool shared) {
  spaces.validate();
  require(!shared || (spaces.categories.size() == 1 && spaces.continuous() == 0),
          "scoring each action needs a Discrete action space");
  return spaces;
}

}  // namespace

Policy::Policy(Spaces description, std::vector<size_t> hidden, Activation activation, bool shared,
               size_t threads)
    : spaces(validated(std::move(description), shared)),
      distribution(spaces),
      network({spaces.dense, spaces.tables, std::move(hidden), distribution.outputs(), activation,
               shared}),
      normalizer(network.layers()[0].inputs),
      parameters(network.size() + spaces.continuous()),
      pool(threads),
      tiles_(pool) {}

void Policy::load_inputs(ConstTable obs, Samples samples, Activations& net) const {
  net.count = samples.count;
  gather(obs, spaces.dense, samples, net.dense.data());
  normalizer.apply(net.dense.data(), spaces.dense, samples.count);
  if (spaces.tables.empty()) return;
  gather(obs.from(0, spaces.dense), spaces.tables.size(), samples, net.indices.data());
}

PolicyTile& Policy::load(size_t worker, Observations obs, Samples samples) {
  PolicyTile& tile = tiles_.get(
      worker, [&] { return PolicyTile{network.make_activations(), distribution.make_tile()}; });
  load_inputs(obs.table, samples, tile.net);
  tile.head.count = samples.count;
  tile.head.masked = obs.masked;
  tile.head.outputs = tile.net.outputs.data();
  if (obs.masked) {
    // Whole vectors of a row can be transposed, which is faster than picking out its flags.
    const bool whole = obs.padded && obs.table.feature_stride == 1 && samples.count > kLanes / 2;
    gather(obs.table.from(0, spaces.obs_width(false)),
           round_up(spaces.logits(), whole ? kLanes : 1), samples, tile.head.mask.data());
  }
  return tile;
}

void Policy::forward(const float* weights, PolicyTile& tile) const {
  network.forward(weights, tile.net);
  tile.head.log_std = weights + network.size();
}

void Policy::infer(const float* weights, PolicyTile& tile) const {
  network.infer(weights, tile.net);
  tile.head.log_std = weights + network.size();
  if (!distribution.finite(tile.head)) {
    throw NumericalError("the policy's output overflowed: its weights or inputs are too large");
  }
}

void Policy::list_state(StateList& state) {
  state.add("parameters", parameters.span());
  normalizer.list_state(state);
  distribution.list_state(state);
}

}  // namespace pgcore
