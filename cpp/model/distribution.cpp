#include "model/distribution.h"

#include <limits>

#include "base/fast_math.h"

namespace pgcore {
namespace {

constexpr float kHalfLogTwoPi = 0.918938533F;

XSIMD_INLINE void add_to(float* sums, Vec value) { store(sums, load(sums) + value); }

// In whole vectors: a load that spans two narrower stores has to wait for them.
XSIMD_INLINE void clear(TileRow& row) {
  PGCORE_UNROLL
  for (size_t s = 0; s < kTile; s += kLanes) store(&row[s], Vec(0.0F));
}

XSIMD_INLINE Vec legal_logit(const DistributionTile& tile, size_t at) {
  const Vec logit = load(tile.outputs.logits + at);
  if (!tile.masked) return logit;
  return where(load(tile.mask.data() + at) > Vec(0.0F), logit, Vec(Distribution::kMaskedLogit));
}

XSIMD_INLINE Vec softmax_entropy(const DistributionTile& tile, size_t first, size_t end) {
  Vec entropy(0.0F);
  for (size_t at = first; at < end; at += kTile) {
    entropy = xsimd::fnma(load(tile.probs.data() + at), load(tile.outputs.logits + at), entropy);
  }
  return entropy;
}

// `weight` in the lanes that hold a sample, and zero in the rest.
XSIMD_INLINE Vec for_samples(float weight, size_t count) {
  return where(first_lanes(count), Vec(weight), Vec(0.0F));
}

}  // namespace

// One vector of samples in one dimension of the Gaussian head, in the environment's units.
struct Distribution::Gaussian {
  const DistributionTile& tile;
  size_t s;       // the first sample
  size_t at;      // offset in the arrays that have a row for each dimension
  size_t action;  // offset in those with a row for each action
  float centre;
  float scale;

  [[nodiscard]] XSIMD_INLINE Vec mean_from(const float* outputs) const {
    return xsimd::fma(Vec(scale), load(outputs + at), Vec(centre));
  }
  [[nodiscard]] XSIMD_INLINE Vec mean() const { return mean_from(tile.outputs.mean); }
  [[nodiscard]] XSIMD_INLINE Vec sigma() const { return load(&tile.sigma[at]); }
  [[nodiscard]] XSIMD_INLINE Vec log_sigma() const { return load(&tile.log_sigma[at]); }
  [[nodiscard]] XSIMD_INLINE Vec error() const { return load(&tile.actions[action]) - mean(); }
  // Outside its range, the log-std has no effect.
  [[nodiscard]] XSIMD_INLINE Vec if_in_range(Vec delta) const {
    const Vec log_std = load(tile.outputs.log_std + at);
    return where(clamp(log_std, kMinLogStd, kMaxLogStd) == log_std, delta, Vec(0.0F));
  }
};

template <class Visit>
XSIMD_INLINE void Distribution::for_each_gaussian(const DistributionTile& tile, Visit visit) const {
  for (size_t d = 0; d < low_.size(); ++d) {
    const float centre = centre_[d];
    const float scale = scale_[d];
    for (size_t s = 0, count = tile.count; s < count; s += kLanes) {
      visit(Gaussian{tile, s, d * kTile + s, (heads_.size() + d) * kTile + s, centre, scale});
    }
  }
}

Distribution::Distribution(const Spaces& spaces, bool constant_std)
    : logits_(spaces.logits()),
      constant_std_(constant_std),
      low_(spaces.low),
      high_(spaces.high),
      centre_(low_.size()),
      scale_(low_.size(), 1),
      log_scale_(low_.size()) {
  size_t first = 0;
  for (const size_t size : spaces.categories) {
    heads_.push_back({first * kTile, (first + size) * kTile, heads_.size() * kTile});
    first += size;
  }
}

void Distribution::list_state(StateList& state) {
  state.add<float>("action_centre", centre_);
  state.add<float>("action_scale", scale_);
}

void Distribution::refresh() {
  std::ranges::transform(scale_, log_scale_.begin(), [](float x) { return std::log(x); });
}

DistributionTile Distribution::make_tile() const {
  DistributionTile tile;
  tile.mask = Buffer<float>(round_up(logits_, kLanes), kTile);
  tile.probs = Buffer<float>(logits_, kTile);
  tile.sigma = Buffer<float>(low_.size(), kTile);
  tile.log_sigma = Buffer<float>(low_.size(), kTile);
  tile.actions = Buffer<float>(heads_.size() + low_.size(), kTile);
  tile.noise = Buffer<float>(heads_.size() + low_.size() + 1, kTile);
  tile.earlier = Buffer<float>(logits_ + 2 * low_.size(), kTile);
  return tile;
}

bool Distribution::finite(const DistributionTile& tile) const {
  Mask good(true);
  const auto check = [&](const float* outputs, size_t rows) {
    for (size_t row = 0; row < rows; ++row) {
      for (size_t s = 0; s < tile.count; s += kLanes) {
        good = good & (xsimd::abs(load(outputs + row * kTile + s)) < Vec(-kMaskedLogit / 1e3F));
      }
    }
  };
  check(tile.outputs.logits, logits_);
  check(tile.outputs.mean, low_.size());
  if (!constant_std_) check(tile.outputs.log_std, low_.size());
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
  for_each_gaussian(tile, [=](const Gaussian& g) { store(actions + g.action, g.mean()); });
}

void Distribution::clip(DistributionTile& tile) const {
  for (size_t d = 0; d < low_.size(); ++d) {
    float* row = tile.actions.data() + (heads_.size() + d) * kTile;
    for (size_t s = 0; s < tile.count; s += kLanes) {
      store(row + s, clamp(load(row + s), low_[d], high_[d]));
    }
  }
}

// Row by row, so that the inner loops' vectors are independent and their latencies overlap.
XSIMD_INLINE void Distribution::prepare_softmax(DistributionTile& tile, Head head, bool logs) {
  float* logits = tile.outputs.logits;
  float* probs = tile.probs.data();
  const size_t count = tile.count;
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

void Distribution::prepare(DistributionTile& tile, bool logs) const {
  const size_t count = tile.count;
  for (size_t row = 0; tile.masked && row < logits_ * kTile; row += kTile) {
    for (size_t s = 0; s < count; s += kLanes) {
      store(tile.outputs.logits + row + s, legal_logit(tile, row + s));
    }
  }
  for (const Head head : heads_) prepare_softmax(tile, head, logs);
  for (size_t d = 0; d < low_.size(); ++d) {
    Vec sigma(0.0F);
    for (size_t s = 0, at = d * kTile; s < count; s += kLanes, at += kLanes) {
      const Vec log_std = clamp(load(tile.outputs.log_std + at), kMinLogStd, kMaxLogStd);
      store(&tile.log_sigma[at], log_std + log_scale_[d]);
      if (!constant_std_) sigma = xsimd::exp(load(&tile.log_sigma[at]));
      if (constant_std_ && s == 0) sigma = Vec(std::exp(tile.log_sigma[at]));
      store(&tile.sigma[at], sigma);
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
  for_each_gaussian(tile, [=](const Gaussian& g) {
    store(actions + g.action, xsimd::fma(g.sigma(), load(noise + g.action), g.mean()));
  });
}

void Distribution::log_prob(const DistributionTile& tile, TileRow& sums) const {
  clear(sums);
  for (const Head head : heads_) {
    for (size_t s = 0; s < tile.count; s += kLanes) {
      const Vec action = load(tile.actions.data() + head.action + s);
      Vec chosen(0.0F);
      Vec index(0.0F);
      for (size_t at = head.first + s; at < head.end; at += kTile, index += 1.0F) {
        chosen = where(action == index, load(tile.outputs.logits + at), chosen);
      }
      add_to(&sums[s], chosen);
    }
  }
  for_each_gaussian(tile, [&](const Gaussian& g) {
    const Vec z = g.error() * (1.0F / g.sigma());
    add_to(&sums[g.s], -0.5F * z * z - (g.log_sigma() + kHalfLogTwoPi));
  });
}

void Distribution::entropy(const DistributionTile& tile, TileRow& sums) const {
  clear(sums);
  for_each_gaussian(
      tile, [&](const Gaussian& g) { add_to(&sums[g.s], g.log_sigma() + kHalfLogTwoPi + 0.5F); });
  for (const Head head : heads_) {
    for (size_t s = 0; s < tile.count; s += kLanes) {
      add_to(&sums[s], softmax_entropy(tile, head.first + s, head.end));
    }
  }
}

void Distribution::remember(DistributionTile& tile) const {
  float* to = std::copy_n(tile.outputs.logits, logits_ * kTile, tile.earlier.data());
  std::ranges::copy(tile.log_sigma.span(), std::copy_n(tile.outputs.mean, low_.size() * kTile, to));
}

void Distribution::kl(const DistributionTile& tile, TileRow& sums) const {
  clear(sums);
  for (size_t row = 0; row < logits_ * kTile; row += kTile) {
    for (size_t s = 0; s < tile.count; s += kLanes) {
      const Vec old = load(&tile.earlier[row + s]);
      add_to(&sums[s], xsimd::exp(old) * (old - load(tile.outputs.logits + row + s)));
    }
  }
  const float* old_means = &tile.earlier[logits_ * kTile];
  const float* old_log_sigmas = old_means + low_.size() * kTile;
  for_each_gaussian(tile, [&](const Gaussian& g) {
    const Vec shrink = load(old_log_sigmas + g.at) - g.log_sigma();
    const Vec z = (g.mean_from(old_means) - g.mean()) / g.sigma();
    add_to(&sums[g.s], 0.5F * z * z + (0.5F * xsimd::expm1(2.0F * shrink) - shrink));
  });
}

void Distribution::backward(const DistributionTile& tile, const TileRow& by_log_prob,
                            const TileRow* by_entropy) const {
  const float* probs = tile.probs.data();
  float* deltas = tile.deltas.logits;
  const size_t count = tile.count;
  for (const Head head : heads_) {
    for (size_t s = 0; s < count; s += kLanes) {
      const Vec action = load(tile.actions.data() + head.action + s);
      const Vec weight = load(&by_log_prob[s]);
      Vec index(0.0F);
      for (size_t at = head.first + s; at < head.end; at += kTile, index += 1.0F) {
        const Vec taken = weight & xsimd::bitwise_cast(action == index);
        store(deltas + at, xsimd::fnma(weight, load(probs + at), taken));
      }
      if (by_entropy == nullptr) continue;
      const Vec entropy = softmax_entropy(tile, head.first + s, head.end);
      const Vec bonus = load(by_entropy->data() + s);
      for (size_t at = head.first + s; at < head.end; at += kTile) {
        add_to(deltas + at, -bonus * load(probs + at) * (load(tile.outputs.logits + at) + entropy));
      }
    }
  }
  for_each_gaussian(tile, [&](const Gaussian& g) {
    const Vec weight = load(&by_log_prob[g.s]);
    const Vec precision = 1.0F / g.sigma();
    const Vec z = g.error() * precision;
    store(tile.deltas.mean + g.at, weight * z * (precision * g.scale));
    const Vec bonus = by_entropy == nullptr ? Vec(0.0F) : load(by_entropy->data() + g.s);
    store(tile.deltas.log_std + g.at, g.if_in_range(weight * z * z - weight + bonus));
  });
}

void Distribution::fisher(const DistributionTile& tile, float weight) const {
  const float* probs = tile.probs.data();
  const float* tangents = tile.tangents.logits;
  for (const Head head : heads_) {
    for (size_t s = 0; s < tile.count; s += kLanes) {
      Vec mean(0.0F);
      for (size_t at = head.first + s; at < head.end; at += kTile) {
        mean = xsimd::fma(load(probs + at), load(tangents + at), mean);
      }
      const Vec scale = for_samples(weight, tile.count - s);
      for (size_t at = head.first + s; at < head.end; at += kTile) {
        store(tile.deltas.logits + at, scale * load(probs + at) * (load(tangents + at) - mean));
      }
    }
  }
  for_each_gaussian(tile, [&](const Gaussian& g) {
    const Vec scale = for_samples(weight, tile.count - g.s);
    const Vec precision = g.scale / g.sigma();
    const Vec by_mean = scale * precision * precision;
    store(tile.deltas.mean + g.at, load(tile.tangents.mean + g.at) * by_mean);
    store(tile.deltas.log_std + g.at,
          g.if_in_range(2.0F * scale * load(tile.tangents.log_std + g.at)));
  });
}

}  // namespace pgcore
