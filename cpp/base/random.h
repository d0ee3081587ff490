// Random streams: xoshiro128++ (Blackman and Vigna), one for each environment and purpose.
#pragma once

#include <cmath>
#include <numbers>
#include <utility>

#include "base/fast_math.h"
#include "base/lane_array.h"

namespace pgcore {

enum class Purpose : std::uint8_t { kEnvironment, kActions, kShuffle, kQueries };

// Word is uint32_t for one stream, or Bits for one stream in each lane.
template <class Word>
struct Xoshiro {
  std::array<Word, 4> words;

  XSIMD_INLINE Word next() {
    auto& [a, b, c, d] = words;
    const Word sum = a + d;
    const Word result = ((sum << 7) | (sum >> 25)) + a;
    const Word shifted = b << 9;
    c ^= a;
    d ^= b;
    b ^= c;
    a ^= d;
    c ^= shifted;
    d = (d << 11) | (d >> 21);
    return result;
  }
};

struct Random : Xoshiro<std::uint32_t> {
  static Random seeded(std::uint64_t seed, Purpose purpose, std::uint64_t index) {
    const auto split_mix = [](std::uint64_t z) {
      z += 0x9e3779b97f4a7c15;
      z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
      z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
      return z ^ (z >> 31);
    };
    const std::uint64_t key = split_mix(split_mix(seed) + static_cast<std::uint64_t>(purpose));
    const std::uint64_t low = split_mix(key ^ split_mix(index));
    const std::uint64_t high = split_mix(low + key);
    const auto word = [](std::uint64_t bits) { return static_cast<std::uint32_t>(bits); };
    return {{{word(low), word(low >> 32), word(high), word(high >> 32)}}};
  }

  // In [0, 1).
  XSIMD_INLINE double uniform() { return next() * 0x1p-32; }
  XSIMD_INLINE double normal() {
    const double radius = std::sqrt(-2 * std::log(1 - uniform()));
    return radius * std::cos(2 * std::numbers::pi * uniform());
  }
  std::uint32_t below(std::uint32_t bound) {
    return static_cast<std::uint32_t>((std::uint64_t{next()} * bound) >> 32);
  }
};

struct LaneRandom : Xoshiro<Bits> {
  // The streams from `first_index` on, in the first `count` lanes.
  static LaneRandom seeded(std::uint64_t seed, Purpose purpose, std::uint64_t first_index,
                           size_t count) {
    std::array<std::array<std::uint32_t, kLanes>, 4> lanes{};
    for (size_t lane = 0; lane < std::min(count, kLanes); ++lane) {
      const Random random = Random::seeded(seed, purpose, first_index + lane);
      for (size_t i = 0; i < 4; ++i) lanes[i][lane] = random.words[i];
    }
    LaneRandom random;
    for (size_t i = 0; i < 4; ++i) random.words[i] = load(lanes[i].data());
    return random;
  }

  // In [0, 1).
  XSIMD_INLINE Vec uniform() {
    return xsimd::to_float(xsimd::bitwise_cast<std::int32_t>(next() >> 8)) * 0x1p-24F;
  }
  XSIMD_INLINE Vec uniform(float low, float high) { return low + (high - low) * uniform(); }
  XSIMD_INLINE std::pair<Vec, Vec> normal_pair() {
    constexpr float kPi = std::numbers::pi_v<float>;
    const Vec radius = xsimd::sqrt(-2.0F * log_of_positive(1.0F - uniform()));
    const auto [sine, cosine] = xsimd::sincos(uniform(-kPi, kPi));
    return {radius * sine, radius * cosine};
  }
};

// The stored streams of one block.
struct BlockStreams {
  std::uint32_t* words;
  size_t stride;

  [[nodiscard]] XSIMD_INLINE Random get(size_t lane) const {
    Random random;
    for (size_t i = 0; i < 4; ++i) random.words[i] = words[i * stride + lane];
    return random;
  }
  XSIMD_INLINE void put(size_t lane, const Random& random) const {
    for (size_t i = 0; i < 4; ++i) words[i * stride + lane] = random.words[i];
  }

  [[nodiscard]] XSIMD_INLINE LaneRandom get_lanes(size_t lane) const {
    LaneRandom random;
    for (size_t i = 0; i < 4; ++i) random.words[i] = load(words + i * stride + lane);
    return random;
  }
  // Only the lanes in `advance` move on, so that no stream depends on its neighbours.
  XSIMD_INLINE void put_lanes(size_t lane, const LaneRandom& random, Mask advance) const {
    const auto moved = xsimd::batch_bool_cast<std::uint32_t>(advance);
    for (size_t i = 0; i < 4; ++i) {
      std::uint32_t* word = words + i * stride + lane;
      store(word, xsimd::select(moved, random.words[i], load(word)));
    }
  }
};

class Streams : public LaneArray<std::uint32_t> {
 public:
  explicit Streams(Blocks blocks) : LaneArray(blocks, 4) {}

  void seed(std::uint64_t seed, Purpose purpose, std::uint64_t first_index) const {
    for (size_t env = 0; env < num_envs(); ++env) {
      const Random random = Random::seeded(seed, purpose, first_index + env);
      for (size_t i = 0; i < 4; ++i) at(env, i) = random.words[i];
    }
  }

  [[nodiscard]] BlockStreams of(size_t block) const { return {row(block), stride()}; }
};

}  // namespace pgcore
