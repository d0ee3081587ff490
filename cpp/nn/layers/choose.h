// target = the sum of the first source's rows that the second's indices pick, one from each head.
// It makes q(s, a) from an output for each discrete action.
#pragma once

#include "nn/layer.h"

namespace pgcore {

class Choose final : public Layer {
 public:
  explicit Choose(Wiring place) : Layer(std::move(place)) {
    require(wiring.sources.size() == 2 && target().width == 1 && !source().is_input &&
                source().activation == Activation::kIdentity &&
                source().width == source(1).all_choices(),
            "a choose layer reads a plain row for each choice, and the choices");
  }

  [[nodiscard]] size_t size() const override { return 0; }
  [[nodiscard]] size_t cost() const override { return 0; }

  void forward(const float* /*weights*/, Tile& tile) const override {
    pick(tile, tile[source()].values.data(), tile[target()].values.data());
  }

  void backward(const float* /*weights*/, Tile& tile, Upstream upstream,
                float* /*gradient*/) const override {
    const float* deltas = tile[target()].deltas.data();
    float* below = tile[source()].deltas.data();
    for_each_row(tile, [=](size_t s, size_t at, Mask chosen) {
      const Vec delta = where(chosen, load(deltas + s), Vec(0.0F));
      store(below + at, upstream.adds ? load(below + at) + delta : delta);
    });
  }

  void tangent(const float* /*weights*/, const float* /*direction*/, Tile& tile) const override {
    pick(tile, tile[source()].tangents.data(), tile[target()].tangents.data());
  }

 private:
  // Calls visit(sample, offset in the first source, the lanes that chose that row).
  template <class Visit>
  void for_each_row(const Tile& tile, Visit visit) const {
    for (size_t s = 0; s < tile.count; s += kLanes) {
      size_t at = s;
      const float* choices = tile[source(1)].values.data() + s;
      for (const size_t size : source(1).choices) {
        Vec index(0.0F);
        for (size_t i = 0; i < size; ++i, at += kTile, index += 1.0F) {
          visit(s, at, load(choices) == index);
        }
        choices += kTile;
      }
    }
  }

  void pick(const Tile& tile, const float* rows, float* sums) const {
    std::fill_n(sums, kTile, 0.0F);
    for_each_row(tile, [=](size_t s, size_t at, Mask chosen) {
      store(sums + s, load(sums + s) + where(chosen, load(rows + at), Vec(0.0F)));
    });
  }
};

}  // namespace pgcore
