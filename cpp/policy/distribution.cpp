#include "policy/distribution.h"

#include <limits>

#include "base/fast_math.h"

namespace pgcore {
namespace {

constexpr float kHalfLogTwoPi = 0.918938533F;

XSIMD_INLINE void add_to(float* sums, Vec value) { store(sums, load(sums) + value); }

XSIMD_INLINE Vec legal_logit(const DistributionTile& tile, size_t at) {
  const Vec logit = load(tile.outputs + at);
  if (!tile.masked) return logit;
  return where(load(tile.mask.data() + at) > Vec(0.0F), logit, Vec(Distribution::kMaskedLogit));
}

XSIMD_INLINE Vec softmax_entropy(const DistributionTile& tile, size_t first, size_t end) {
  Vec entropy(0.0F);
  for (size_t at = first; at < end; at += kTile) {
    entropy = xsimd::fnma(load(tile.probs.data() + at), load(tile.outputs + at), entropy);
  }
  return entropy;
}

// `weight` in the lanes that hold a sample, and zero in the rest.
XSIMD_INLINE Vec for_samples(float weight, size_t count) {
  return where(first_lanes(count), Vec(weight), Vec(0.0F));
}

}  // namespace

// One dimension of the Gaussian head, in the environment's units.
struct Distribution::Gaussian {
  size_t output;  // offsets of its rows in a tile
  size_t action;
  float centre;
  float half_range;
  float log_sigma;
  bool clamped;

  [[nodiscard]] float sigma() const { return std::exp(log_sigma); }
  [[nodiscard]] XSIMD_INLINE Vec mean(const float* outputs, size_t s) const {
    return xsimd::fma(Vec(half_range), load(outputs + output + s), Vec(centre));
  }
  [[nodiscard]] XSIMD_INLINE Vec error(const DistributionTile& tile, size_t s) const {
    return load(tile.actions.data() + action + s) - mean(tile.outputs, s);
  }
};

Distribution::Distribution(const Spaces& spaces)
    : logits_(spaces.logits()),
      low_(spaces.low),
      high_(spaces.high),
      centre_(low_.size()),
      half_range_(low_.size(), 1),
      log_half_range_(low_.size()) {
  size_t first = 0;
  for (const size_t size : spaces.categories) {
    heads_.push_back({first * kTile, (first + size) * kTile, heads_.size() * kTile});
    first += size;
  }
}

void Distribution::list_state(StateList& state) {
  state.add<float>("action_centre", centre_);
  state.add<float>("action_scale", half_range_);
}

void Distribution::refresh() {
  std::ranges::transform(half_range_, log_half_range_.begin(), [](float x) { return std::log(x); });
}

DistributionTile Distribution::make_tile() const {
  DistributionTile tile;
  tile.mask = Buffer<float>(round_up(logits_, kLanes), kTile);
  tile.probs = Buffer<float>(logits_, kTile);
  tile.actions = Buffer<float>(heads_.size() + low_.size(), kTile);
  tile.noise = Buffer<float>(heads_.size() + low_.size() + 1, kTile);
  return tile;
}

Distribution::Gaussian Distribution::gaussian(const float* log_std, size_t dimension) const {
  const float limited = std::clamp(log_std[dimension], kMinLogStd, kMaxLogStd);
  return {(logits_ + dimension) * kTile,
          (heads_.size() + dimension) * kTile,
          centre_[dimension],
          half_range_[dimension],
          limited + log_half_range_[dimension],
          limited != log_std[dimension]};
}

bool Distribution::finite(const DistributionTile& tile) const {
  Mask good(true);
  const Vec largest(-kMaskedLogit / 1e3F);
  for (size_t row = 0; row < outputs(); ++row) {
    for (size_t s = 0; s < tile.count; s += kLanes) {
      good = good & (xsimd::abs(load(tile.outputs + row * kTile + s)) < largest);
    }
  }
  return xsimd::all(good);
}

void Distribution::mode(DistributionTile& tile) const {
  float* actions = tile.actions.data();
  for (const Head head : heads_) {
    for (size_t s = 0; s < tile.count; s += kLanes) {
      Vec best(-std::numeric_limits<float>::infinity());
      Vec choice(0.0F);
      Vec index(0.0F);
      for (size_t at = head.first + s; at < head.end; at += kTile, index += 1.0F) {
        const Vec logit = legal_logit(tile, at);
        choice = where(logit > best, index, choice);
        best = xsimd::max(best, logit);
      }
      store(actions + head.action + s, choice);
    }
  }
  for (size_t d = 0; d < low_.size(); ++d) {
    const Gaussian g = gaussian(tile.log_std, d);
    for (size_t s = 0; s < tile.count; s += kLanes) {
      store(actions + g.action + s, g.mean(tile.outputs, s));
    }
  }
}

void Distribution::clip(DistributionTile& tile) const {
  for (size_t d = 0; d < low_.size(); ++d) {
    float* row = tile.actions.data() + (heads_.size() + d) * kTile;
    for (size_t s = 0; s < tile.count; s += kLanes) {
      store(row + s, clamp(load(row + s), low_[d], high_[d]));
    }
  }
}

void Distribution::prepare(DistributionTile& tile, bool logs) const {
  float* logits = tile.outputs;
  float* probs = tile.probs.data();
  const size_t count = tile.count;
  if (tile.masked) {
    for (size_t row = 0; row < logits_ * kTile; row += kTile) {
      for (size_t s = 0; s < count; s += kLanes)
        store(logits + row + s, legal_logit(tile, row + s));
    }
  }
  // Row by row, so that the inner loops' vectors are independent and their latencies overlap.
  for (const Head head : heads_) {
    TileRow largest;
    TileRow totals;
    for (size_t s = 0; s < count; s += kLanes) {
      store(&largest[s], load(logits + head.first + s));
      store(&totals[s], Vec(0.0F));
    }
    for (size_t row = head.first + kTile; row < head.end; row += kTile) {
      for (size_t s = 0; s < count; s += kLanes) {
        store(&largest[s], xsimd::max(load(&largest[s]), load(logits + row + s)));
      }
    }
    for (size_t row = head.first; row < head.end; row += kTile) {
      for (size_t s = 0; s < count; s += kLanes) {
        const Vec shifted = load(logits + row + s) - load(&largest[s]);
        const Vec weight = exp_of_negative(shifted);
        store(logits + row + s, shifted);
        store(probs + row + s, weight);
        add_to(&totals[s], weight);
      }
    }
    TileRow& log_totals = largest;
    for (size_t s = 0; s < count; s += kLanes) {
      if (logs) store(&log_totals[s], log_of_positive(load(&totals[s])));
      store(&totals[s], 1.0F / load(&totals[s]));
    }
    for (size_t row = head.first; row < head.end; row += kTile) {
      for (size_t s = 0; s < count; s += kLanes) {
        store(probs + row + s, load(probs + row + s) * load(&totals[s]));
        if (logs) add_to(logits + row + s, -load(&log_totals[s]));
      }
    }
  }
}

void Distribution::sample(DistributionTile& tile) const {
  float* actions = tile.actions.data();
  const float* probs = tile.probs.data();
  const float* noise = tile.noise.data();
  const size_t count = tile.count;
  for (const Head head : heads_) {
    for (size_t s = 0; s < count; s += kLanes) {
      // Against the rounded total, not 1, the threshold cannot pass the last legal action.
      Vec total(0.0F);
      for (size_t at = head.first + s; at < head.end; at += kTile) total += load(probs + at);
      const Vec threshold = total * load(noise + head.action + s);
      Vec below(0.0F);
      Vec choice(0.0F);
      for (size_t at = head.first + s; at + kTile < head.end; at += kTile) {
        below += load(probs + at);
        choice += Vec(1.0F) & xsimd::bitwise_cast(below <= threshold);
      }
      store(actions + head.action + s, choice);
    }
  }
  for (size_t d = 0; d < low_.size(); ++d) {
    const Gaussian g = gaussian(tile.log_std, d);
    const Vec sigma(g.sigma());
    for (size_t s = 0; s < count; s += kLanes) {
      store(actions + g.action + s,
            xsimd::fma(sigma, load(noise + g.action + s), g.mean(tile.outputs, s)));
    }
  }
}

TileRow Distribution::log_prob(const DistributionTile& tile) const {
  TileRow sums{};
  for (const Head head : heads_) {
    for (size_t s = 0; s < tile.count; s += kLanes) {
      const Vec action = load(tile.actions.data() + head.action + s);
      Vec chosen(0.0F);
      Vec index(0.0F);
      for (size_t at = head.first + s; at < head.end; at += kTile, index += 1.0F) {
        chosen = where(action == index, load(tile.outputs + at), chosen);
      }
      add_to(&sums[s], chosen);
    }
  }
  for (size_t d = 0; d < low_.size(); ++d) {
    const Gaussian g = gaussian(tile.log_std, d);
    const float precision = 1 / g.sigma();
    for (size_t s = 0; s < tile.count; s += kLanes) {
      const Vec z = g.error(tile, s) * precision;
      add_to(&sums[s], -0.5F * z * z - (g.log_sigma + kHalfLogTwoPi));
    }
  }
  return sums;
}

TileRow Distribution::entropy(const DistributionTile& tile) const {
  float constant = 0;
  for (size_t d = 0; d < low_.size(); ++d) {
    constant += gaussian(tile.log_std, d).log_sigma + kHalfLogTwoPi + 0.5F;
  }
  TileRow sums;
  sums.fill(constant);
  for (const Head head : heads_) {
    for (size_t s = 0; s < tile.count; s += kLanes) {
      add_to(&sums[s], softmax_entropy(tile, head.first + s, head.end));
    }
  }
  return sums;
}

TileRow Distribution::kl(const float* old_outputs, const float* old_log_std,
                         const DistributionTile& tile) const {
  TileRow sums{};
  for (size_t row = 0; row < logits_ * kTile; row += kTile) {
    for (size_t s = 0; s < tile.count; s += kLanes) {
      const Vec old = load(old_outputs + row + s);
      add_to(&sums[s], xsimd::exp(old) * (old - load(tile.outputs + row + s)));
    }
  }
  for (size_t d = 0; d < low_.size(); ++d) {
    const Gaussian g = gaussian(tile.log_std, d);
    const float shrink = gaussian(old_log_std, d).log_sigma - g.log_sigma;
    const float constant = 0.5F * std::expm1(2 * shrink) - shrink;
    const float precision = 1 / g.sigma();
    for (size_t s = 0; s < tile.count; s += kLanes) {
      const Vec z = (g.mean(old_outputs, s) - g.mean(tile.outputs, s)) * precision;
      add_to(&sums[s], 0.5F * z * z + constant);
    }
  }
  return sums;
}

void Distribution::backward(const DistributionTile& tile, const TileRow& weights,
                            float entropy_weight, float* deltas, float* log_std_gradient) const {
  const float* probs = tile.probs.data();
  const size_t count = tile.count;
  for (const Head head : heads_) {
    for (size_t s = 0; s < count; s += kLanes) {
      const Vec action = load(tile.actions.data() + head.action + s);
      const Vec weight = load(&weights[s]);
      Vec index(0.0F);
      for (size_t at = head.first + s; at < head.end; at += kTile, index += 1.0F) {
        const Vec taken = weight & xsimd::bitwise_cast(action == index);
        store(deltas + at, xsimd::fnma(weight, load(probs + at), taken));
      }
      if (entropy_weight == 0) continue;
      const Vec entropy = softmax_entropy(tile, head.first + s, head.end);
      const Vec bonus = for_samples(entropy_weight, count - s);
      for (size_t at = head.first + s; at < head.end; at += kTile) {
        add_to(deltas + at, -bonus * load(probs + at) * (load(tile.outputs + at) + entropy));
      }
    }
  }
  for (size_t d = 0; d < low_.size(); ++d) {
    const Gaussian g = gaussian(tile.log_std, d);
    const float precision = 1 / g.sigma();
    Vec spread(0.0F);
    for (size_t s = 0; s < count; s += kLanes) {
      const Vec weight = load(&weights[s]);
      const Vec z = g.error(tile, s) * precision;
      store(deltas + g.output + s, weight * z * (precision * g.half_range));
      spread += weight * z * z - weight;
    }
    if (g.clamped) continue;
    log_std_gradient[d] += xsimd::reduce_add(spread) + entropy_weight * static_cast<float>(count);
  }
}

void Distribution::fisher(const DistributionTile& tile, float weight,
                          const float* log_std_direction, float* deltas,
                          float* log_std_product) const {
  const float* probs = tile.probs.data();
  for (const Head head : heads_) {
    for (size_t s = 0; s < tile.count; s += kLanes) {
      Vec mean(0.0F);
      for (size_t at = head.first + s; at < head.end; at += kTile) {
        mean = xsimd::fma(load(probs + at), load(deltas + at), mean);
      }
      const Vec scale = for_samples(weight, tile.count - s);
      for (size_t at = head.first + s; at < head.end; at += kTile) {
        store(deltas + at, scale * load(probs + at) * (load(deltas + at) - mean));
      }
    }
  }
  for (size_t d = 0; d < low_.size(); ++d) {
    const Gaussian g = gaussian(tile.log_std, d);
    const float precision = g.half_range / g.sigma();
    for (size_t s = 0; s < tile.count; s += kLanes) {
      float* row = deltas + g.output + s;
      store(row, load(row) * for_samples(weight * precision * precision, tile.count - s));
    }
    if (g.clamped) continue;
    log_std_product[d] += 2 * weight * static_cast<float>(tile.count) * log_std_direction[d];
  }
}

}  // namespace pgcore
