// The source is a group of features for each row of the target, and one chain of inner layers
// scores each group. Groups share the chain's scratch, so that it does not grow with their number.
#pragma once

#include "nn/layer.h"

namespace pgcore {

class PerAction final : public Layer {
 public:
  explicit PerAction(Wiring place) : Layer(std::move(place)) {
    require(wiring.sources.size() == 1 && source().is_input && !wiring.inner.empty() &&
                group().width * target().width == source().width && score().width == 1,
            "scoring each action needs dense observations of shape (actions, features)");
    for (const auto& layer : wiring.inner) {
      offsets_.push_back(offsets_.back() + layer->size());
      cost_ += target().width * layer->cost();
    }
  }

  [[nodiscard]] size_t size() const override { return offsets_.back(); }
  [[nodiscard]] size_t cost() const override { return cost_; }

  void forward(const float* weights, Tile& tile) const override {
    for (size_t row = 0; row < target().width; ++row) {
      run_group(weights, tile, row);
      std::copy_n(tile[score()].values.data(), kTile, &tile[target()].values[row * kTile]);
    }
  }

  void backward(const float* weights, Tile& tile, Upstream /*upstream*/,
                float* gradient) const override {
    for (size_t row = 0; row < target().width; ++row) {
      run_group(weights, tile, row, 1);
      std::copy_n(&tile[target()].deltas[row * kTile], kTile, tile[score()].deltas.data());
      for (size_t i = wiring.inner.size(); i-- > 0;) {
        const Layer& layer = *wiring.inner[i];
        layer.backward(weights + offsets_[i], tile, {false, layer.wiring.sources[0].activation},
                       gradient + offsets_[i]);
      }
    }
  }

  void tangent(const float* weights, const float* direction, Tile& tile) const override {
    for (size_t row = 0; row < target().width; ++row) {
      run_group(weights, tile, row, 1);
      for (size_t i = 0; i < wiring.inner.size(); ++i) {
        wiring.inner[i]->tangent(weights + offsets_[i], direction + offsets_[i], tile);
      }
      std::copy_n(tile[score()].tangents.data(), kTile, &tile[target()].tangents[row * kTile]);
    }
  }

 private:
  [[nodiscard]] const Node& group() const { return wiring.inner.front()->wiring.sources.at(0); }
  [[nodiscard]] const Node& score() const { return wiring.inner.back()->wiring.target; }

  // Derivatives need the hidden values, but not the score.
  void run_group(const float* weights, Tile& tile, size_t row, size_t left_out = 0) const {
    const size_t floats = group().width * kTile;
    std::copy_n(&tile[source()].values[row * floats], floats, tile[group()].values.data());
    for (size_t i = 0; i + left_out < wiring.inner.size(); ++i) {
      wiring.inner[i]->forward(weights + offsets_[i], tile);
    }
  }

  std::vector<size_t> offsets_{0};
  size_t cost_ = 0;
};

}  // namespace pgcore
