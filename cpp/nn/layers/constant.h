// target = the weights themselves, for every sample.
#pragma once

#include "nn/layer.h"

namespace pgcore {

class Constant final : public Layer {
 public:
  using Layer::Layer;

  [[nodiscard]] size_t size() const override { return target().width; }
  [[nodiscard]] size_t cost() const override { return 0; }

  void forward(const float* weights, Tile& tile) const override {
    spread(weights, tile.count, tile[target()].values.data());
  }

  void backward(const float* /*weights*/, Tile& tile, Upstream /*upstream*/,
                float* gradient) const override {
    for (size_t row = 0; row < size(); ++row) {
      const float* deltas = tile[target()].deltas.data() + row * kTile;
      Vec sum(0.0F);
      for (size_t s = 0; s < tile.count; s += kLanes) sum += load(deltas + s);
      gradient[row] += xsimd::reduce_add(sum);
    }
  }

  void tangent(const float* /*weights*/, const float* direction, Tile& tile) const override {
    spread(direction, tile.count, tile[target()].tangents.data());
  }

  [[nodiscard]] bool takes_few() const override { return true; }

 private:
  void spread(const float* values, size_t count, float* rows) const {
    for (size_t row = 0; row < size(); ++row) {
      for (size_t s = 0; s < count; s += kLanes) store(rows + row * kTile + s, Vec(values[row]));
    }
  }
};

}  // namespace pgcore
