#include "nn/graph.h"

#include "nn/layers/choose.h"
#include "nn/layers/constant.h"
#include "nn/layers/dense.h"
#include "nn/layers/lookup.h"
#include "nn/layers/per_action.h"

namespace pgcore {
namespace {

std::unique_ptr<Layer> make_layer(const std::string& kind, Wiring wiring) {
  if (kind == "dense") return std::make_unique<Dense>(std::move(wiring));
  if (kind == "lookup") return std::make_unique<Lookup>(std::move(wiring));
  if (kind == "constant") return std::make_unique<Constant>(std::move(wiring));
  if (kind == "choose") return std::make_unique<Choose>(std::move(wiring));
  if (kind == "per-action") return std::make_unique<PerAction>(std::move(wiring));
  throw std::invalid_argument("there is no layer of the kind " + kind);
}

Activation activation_named(const std::string& name) {
  if (name == "tanh") return Activation::kTanh;
  if (name == "relu") return Activation::kRelu;
  require(name == "identity", "activation must be 'tanh' or 'relu'");
  return Activation::kIdentity;
}

}  // namespace

Graph::Graph(const std::vector<Node>& inputs, const std::vector<LayerSpec>& specs) {
  require(!specs.empty() && specs.size() <= kMaxLayers, "a model has 1 to 4096 layers");
  for (const Node& input : inputs) nodes_[add_node(input)].is_input = true;
  for (const LayerSpec& spec : specs) {
    if (networks_.empty() || networks_.back().first != spec.network) {
      // The gap also keeps two threads' networks off each other's prefetched lines.
      const size_t begin = networks_.empty() ? 0 : round_up(size(), kLine) + 4 * kLine;
      networks_.emplace_back(spec.network, Range{begin, begin});
    }
    Wiring wiring = wire(spec);
    for (const LayerSpec& inner : spec.inner) {
      wiring.inner.push_back(make_layer(inner.kind, wire(inner)));
    }
    layers_.push_back(make_layer(spec.kind, std::move(wiring)));
    offsets_.push_back(size());
    networks_.back().second.end += layers_.back()->size();
  }
}

size_t Graph::add_node(Node node) {
  node.index = nodes_.size();
  nodes_.push_back(std::move(node));
  return nodes_.back().index;
}

Wiring Graph::wire(const LayerSpec& spec) {
  require(spec.width >= 1 && spec.width <= kMaxWidth, "a layer has too many units, or none");
  Wiring wiring;
  for (const std::string& name : spec.sources) {
    const auto source = find(name);
    if (!source) throw std::invalid_argument("a layer reads " + name + ", which nothing writes");
    wiring.sources.push_back(nodes_[*source]);
  }
  const auto begun = find(spec.target);
  Node& target = nodes_[begun ? *begun : add_node({spec.target, spec.width})];
  require(target.width == spec.width && !target.is_input, "two layers disagree about an array");
  target.activation = activation_named(spec.activation);
  wiring.target = target;
  wiring.adds = begun.has_value();
  wiring.bias = spec.bias;
  return wiring;
}

std::optional<size_t> Graph::find(const std::string& name) const {
  const auto found = std::ranges::find(nodes_, name, &Node::name);
  return found == nodes_.end() ? std::nullopt : std::optional(found->index);
}

std::optional<Range> Graph::parameters_of(const std::string& network) const {
  for (const auto& [name, range] : networks_) {
    if (name == network) return range;
  }
  return std::nullopt;
}

Range Graph::constant_behind(size_t node) const {
  for (size_t i = 0; i < layers_.size(); ++i) {
    const Wiring& wiring = layers_[i]->wiring;
    if (wiring.target.index == node && wiring.sources.empty()) {
      return {offsets_[i], offsets_[i] + layers_[i]->size()};
    }
  }
  return {};
}

Route Graph::route(const std::vector<size_t>& outputs) const {
  Route route;
  route.needed_.resize(nodes_.size());
  for (const size_t output : outputs) route.needed_[output] = true;
  std::vector<bool> unfinished = route.needed_;
  std::vector<bool> has_deltas(nodes_.size());
  size_t widest = 0;
  for (size_t i = layers_.size(); i-- > 0;) {  // in the order of the backward pass
    const Wiring& wiring = layers_[i]->wiring;
    if (!route.needed_[wiring.target.index]) continue;
    Route::Step step{layers_[i].get(), offsets_[i]};
    step.finishes_output = unfinished[wiring.target.index];
    unfinished[wiring.target.index] = false;
    for (const Node& source : wiring.sources) route.needed_[source.index] = true;
    if (!wiring.sources.empty()) {
      step.upstream.adds = has_deltas[wiring.sources[0].index];
      has_deltas[wiring.sources[0].index] = true;
    }
    route.steps_.push_back(step);
    route.cost_ += step.layer->cost();
    widest = std::max(widest, wiring.target.width);
  }
  std::ranges::reverse(route.steps_);
  for (Route::Step& step : route.steps_) {  // a node's first reader is the last to write its deltas
    const std::vector<Node>& sources = step.layer->wiring.sources;
    if (sources.empty() || !has_deltas[sources[0].index]) continue;
    has_deltas[sources[0].index] = false;
    step.upstream.slope = sources[0].activation;
  }
  route.has_few_ = widest >= 2 * kLanes && std::ranges::all_of(route.steps_, [](const auto& step) {
                     return step.layer->takes_few();
                   });
  return route;
}

Tile Graph::make_tile() const {
  Tile tile;
  size_t widest = 0;
  for (const Node& node : nodes_) {
    const size_t rows = round_up(node.width + 1, kLanes);
    NodeTile& arrays = tile.nodes.emplace_back();
    arrays.values = Buffer<float>(rows, kTile);
    std::fill_n(&arrays.values[node.width * kTile], kTile, 1.0F);
    if (node.is_input) continue;
    arrays.deltas = Buffer<float>(rows, kTile);
    arrays.tangents = Buffer<float>(rows, kTile);
    arrays.few = Buffer<float>(Tile::kFew, sample_stride(node.width));
    widest = std::max(widest, node.width);
  }
  tile.by_sample = Buffer<float>(kTile, sample_stride(widest));
  return tile;
}

bool Route::meets(const Route& other) const {
  return std::ranges::find_first_of(steps_, other.steps_, {}, &Step::layer, &Step::layer) !=
         steps_.end();
}

void Route::forward(const float* parameters, Tile& tile) const {
  for (const Step& step : steps_) step.layer->forward(parameters + step.offset, tile);
}

void Route::infer(const float* parameters, Tile& tile) const {
  if (tile.count > Tile::kFew || !has_few_) {
    forward(parameters, tile);
    return;
  }
  for (const Step& step : steps_) {
    if (step.layer->forward_few(parameters + step.offset, tile) && step.finishes_output) {
      const Node& output = step.layer->wiring.target;
      tile.transpose_into(output, tile[output].few.data(), tile[output].values.data());
    }
  }
}

void Route::backward(const float* parameters, Tile& tile, float* gradient, size_t first) const {
  for (size_t i = steps_.size(); i-- > 0;) {
    const Step& step = steps_[i];
    step.layer->backward(parameters + step.offset, tile, step.upstream,
                         gradient + (step.offset - first));
  }
}

void Route::tangent(const float* parameters, const float* direction, Tile& tile) const {
  for (const Step& step : steps_) {
    step.layer->tangent(parameters + step.offset, direction + step.offset, tile);
  }
}

}  // namespace pgcore
