#include "policy/critic.h"

#include <utility>

#include "policy/queries.h"

namespace pgcore {

Critic::Critic(Policy& owner, std::vector<size_t> hidden, Activation activation, bool of_actions)
    : policy(owner),
      takes_actions(of_actions),
      network({owner.spaces.dense + (of_actions ? owner.spaces.continuous() : 0),
               owner.spaces.tables, std::move(hidden),
               of_actions ? std::max<size_t>(owner.spaces.logits(), 1) : 1, activation}),
      parameters(network.size()),
      scratch_(owner.pool) {}

Critic::Scratch& Critic::scratch(size_t worker) {
  return scratch_.get(
      worker, [&] { return Scratch{network.make_activations(), Buffer<float>(heads(), kTile)}; });
}

// Calls visit(sample, offset in the outputs, the lanes whose value includes that output).
template <class Visit>
void Critic::for_each_output(const Scratch& tile, Visit visit) const {
  for (size_t s = 0; s < tile.net.count; s += kLanes) {
    if (heads() == 0) visit(s, s, Mask(true));
    size_t at = s;
    for (size_t head = 0; head < heads(); ++head) {
      const Vec choice = load(tile.choices.data() + head * kTile + s);
      Vec index(0.0F);
      for (size_t i = 0; i < policy.spaces.categories[head]; ++i, at += kTile, index += 1.0F) {
        visit(s, at, choice == index);
      }
    }
  }
}

TileRow Critic::forward(size_t worker, ConstTable obs, ConstTable actions, Samples samples) {
  Scratch& tile = scratch(worker);
  policy.load_inputs(obs, samples, tile.net);
  if (takes_actions) {
    const Spaces& spaces = policy.spaces;
    gather(actions, heads(), samples, tile.choices.data());
    for (size_t d = 0; d < spaces.continuous(); ++d) {
      float* row = tile.net.dense.data() + (spaces.dense + d) * kTile;
      gather(actions.from(0, heads() + d), 1, samples, row);
      for (size_t s = 0; s < samples.count; s += kLanes) {
        const Vec applied = clamp(load(row + s), spaces.low[d], spaces.high[d]);
        store(row + s,
              (applied - policy.distribution.centre()[d]) / policy.distribution.half_range()[d]);
      }
    }
  }
  network.forward(parameters.data(), tile.net);
  TileRow values{};
  for_each_output(tile, [&](size_t s, size_t at, Mask chosen) {
    store(&values[s], load(&values[s]) + where(chosen, load(&tile.net.outputs[at]), Vec(0.0F)));
  });
  return values;
}

void Critic::backward(size_t worker, const TileRow& weights, float* gradient) {
  Scratch& tile = scratch(worker);
  for_each_output(tile, [&](size_t s, size_t at, Mask chosen) {
    store(&tile.net.output_deltas[at], where(chosen, load(&weights[s]), Vec(0.0F)));
  });
  network.backward(parameters.data(), tile.net, gradient);
}

void Critic::evaluate(ConstTable obs, ConstTable actions, Samples samples, float* out) {
  for_each_tile(policy.pool, samples, network.cost() + 4, [&](Samples tile, size_t worker) {
    scatter(forward(worker, obs, actions, tile).data(), 1, tile, {out});
  });
}

}  // namespace pgcore
