#include "model/model.h"

#include <utility>

namespace pgcore {
namespace {

enum Input : std::uint8_t {
  kDense,
  kIndices,
  kDenseAndActions,
  kChoices,
  kGroup,
  kShownDense,
  kShownIndices
};

std::vector<Node> inputs_of(const Spaces& spaces, size_t group_width, const Shown& shown) {
  spaces.validate();
  require(group_width == 0 ? spaces.dense == 0 : spaces.dense % group_width == 0,
          "scoring each action needs dense observations of shape (actions, features)");
  for (const size_t feature : shown.dense) require(feature < spaces.dense, "no such feature");
  std::vector<size_t> shown_tables;
  shown_tables.reserve(shown.tables.size());
  for (const size_t table : shown.tables) shown_tables.push_back(spaces.tables.at(table));
  return {{"dense", spaces.dense},
          {"indices", spaces.tables.size(), spaces.tables},
          {"dense_and_actions", spaces.continuous() > 0 ? spaces.dense + spaces.continuous() : 0},
          {"choices", spaces.categories.size(), spaces.categories},
          {"group", group_width < spaces.dense || spaces.logits() == 1 ? group_width : 0},
          {"shown_dense", shown.dense.size()},
          {"shown_indices", shown_tables.size(), shown_tables}};
}

}  // namespace

Model::Model(Context& runs_in, Spaces description, const std::vector<LayerSpec>& layers,
             size_t group_width, Shown shown)
    : context(runs_in),
      spaces(std::move(description)),
      graph(inputs_of(spaces, group_width, shown), layers),
      acting(pass(true)),
      distribution(spaces, constant_log_std().size() > 0),
      normalizer(group_width),
      parameters(graph.size()),
      shown_(std::move(shown)),
      log_std_(constant_log_std()),
      tiles_(context.pool.threads()) {
  require(range_of("policy").begin == 0, "the policy's layers come first");
}

std::optional<size_t> Model::output(const std::string& name, size_t width) const {
  const auto node = graph.find(name);
  if ((node ? graph.node(*node).width : 0) != width || (node && graph.node(*node).is_input)) {
    throw std::invalid_argument("the model has no fitting output " + name);
  }
  return node;
}

Range Model::constant_log_std() const {
  const auto node = graph.find("log_std");
  return node ? graph.constant_behind(*node) : Range{};
}

Pass Model::pass(bool acts, const std::string& value) const {
  std::vector<size_t> outputs;
  const auto need = [&](const std::string& name, size_t width) {
    const auto node = output(name, width);
    if (node) outputs.push_back(*node);
    return node;
  };
  if (acts) {
    need("logits", spaces.logits());
    need("mean", spaces.continuous());
    need("log_std", spaces.continuous());
  }
  const auto node = value.empty() ? std::nullopt : need(value, 1);
  Route route = graph.route(outputs);
  const size_t heads = (acts ? 4 * (spaces.logits() + spaces.continuous()) : 0) + (node ? 2 : 0);
  const size_t cost = route.cost() + heads;
  return {std::move(route), acts, node, cost};
}

Range Model::range_of(const std::string& network) const {
  const auto range = graph.parameters_of(network);
  if (!range) throw std::invalid_argument("the model has no " + network);
  return *range;
}

std::span<float> Model::parameters_of(const std::string& network) const {
  const Range range = range_of(network);
  return parameters.span().subspan(range.begin, range.size());
}

ModelTile& Model::scratch(size_t worker) {
  if (tiles_[worker]) return *tiles_[worker];
  auto tile = std::make_unique<ModelTile>(ModelTile{graph.make_tile(), distribution.make_tile()});
  const auto rows = [&](Buffer<float> NodeTile::* array) {
    const auto of = [&](const char* name) {
      const auto node = graph.find(name);
      return node ? (tile->net.nodes[*node].*array).data() : nullptr;
    };
    return ActionRows{of("logits"), of("mean"), of("log_std")};
  };
  tile->head.outputs = rows(&NodeTile::values);
  tile->head.deltas = rows(&NodeTile::deltas);
  tile->head.tangents = rows(&NodeTile::tangents);
  return *(tiles_[worker] = std::move(tile));
}

// As the environment applied them, in the policy's units.
void Model::load_actions(ConstTable actions, Samples samples, float* rows) const {
  for (size_t d = 0; d < spaces.continuous(); ++d, rows += kTile) {
    gather(actions.from(0, spaces.categories.size() + d), 1, samples, rows);
    for (size_t s = 0; s < samples.count; s += kLanes) {
      const Vec applied = clamp(pgcore::load(rows + s), spaces.low[d], spaces.high[d]);
      store(rows + s, (applied - distribution.centre()[d]) / distribution.scale()[d]);
    }
  }
}

ModelTile& Model::load(const Pass& pass, size_t worker, const Inputs& inputs,
                       const Samples& samples) {
  ModelTile& tile = scratch(worker);
  const Observations& obs = inputs.obs;
  const auto rows = [&](Input input) { return tile.net.nodes[input].values.data(); };
  tile.net.count = tile.head.count = samples.count;
  const Input dense = pass.route.reads(kDenseAndActions) ? kDenseAndActions : kDense;
  require(dense == kDense || (spaces.continuous() > 0 && inputs.actions.data != nullptr),
          "q needs continuous actions");
  gather(obs.table, spaces.dense, samples, rows(dense));
  normalizer.apply(rows(dense), spaces.dense, samples.count);
  if (dense != kDense) load_actions(inputs.actions, samples, rows(dense) + spaces.dense * kTile);
  if (!spaces.tables.empty()) {
    gather(obs.table.from(0, spaces.dense), spaces.tables.size(), samples, rows(kIndices));
  }
  const auto pick = [&](const std::vector<size_t>& chosen, Input from, Input to) {
    for (size_t i = 0; i < chosen.size() && pass.acts; ++i) {
      std::copy_n(rows(from) + chosen[i] * kTile, round_up(samples.count, kLanes),
                  rows(to) + i * kTile);
    }
  };
  pick(shown_.dense, dense, kShownDense);
  pick(shown_.tables, kIndices, kShownIndices);
  if (pass.route.reads(kChoices)) {
    require(inputs.actions.data != nullptr, "q needs actions");
    gather(inputs.actions, spaces.categories.size(), samples, rows(kChoices));
  }
  tile.head.masked = obs.masked && pass.acts;
  if (tile.head.masked) {
    // Whole vectors of a row can be transposed, which is faster than picking out its flags.
    const bool whole = obs.padded && obs.table.feature_stride == 1 && samples.count > kLanes / 2;
    gather(obs.table.from(0, spaces.obs_width(false)),
           round_up(spaces.logits(), whole ? kLanes : 1), samples, tile.head.mask.data());
  }
  return tile;
}

DistributionTile& Model::infer(const float* weights, size_t worker, const Inputs& inputs,
                               const Samples& samples) {
  ModelTile& tile = load(acting, worker, inputs, samples);
  acting.route.infer(weights, tile.net);
  if (!distribution.finite(tile.head)) {
    throw NumericalError("the policy's output overflowed: its weights or inputs are too large");
  }
  return tile.head;
}

const float* Model::values(const Pass& pass, size_t worker, const Inputs& inputs,
                           const Samples& samples) {
  Tile& tile = load(pass, worker, inputs, samples).net;
  pass.route.forward(parameters.data(), tile);
  return tile.nodes[pass.value.value_or(0)].values.data();
}

void Model::evaluate(const Pass& pass, Inputs inputs, Samples samples, float* out) {
  context.for_each_tile(samples, pass.cost + 2, [&](Samples tile, size_t worker) {
    scatter(values(pass, worker, inputs, tile), 1, tile, {out});
  });
}

void Model::keep_log_std_in_range() const {
  for (float& log_std : parameters.span().subspan(log_std_.begin, log_std_.size())) {
    log_std = std::clamp(log_std, Distribution::kMinLogStd, Distribution::kMaxLogStd);
  }
}

void Model::list_state(StateList& state) {
  normalizer.list_state(state);
  distribution.list_state(state);
}

}  // namespace pgcore
