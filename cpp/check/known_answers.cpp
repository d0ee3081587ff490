#include "check/known_answers.h"

#include <functional>
#include <numeric>

#include "base/random.h"
#include "base/samples.h"
#include "nn/kernel.h"

namespace pgcore {
namespace {

class KnownAnswers {
 public:
  KnownAnswers() {
    Random random = Random::seeded(0, Purpose::kQueries, 0);
    for (float& value : floats_.span()) value = static_cast<float>(8 * random.uniform() - 4);
    for (std::uint32_t& word : words_) word = random.next();
    for (size_t i = 0; i < kLine; i += 3) y_[i] = x_[i];  // so that comparisons meet ties
    arithmetic();
    functions();
    masks();
    integers();
    moves();
    products();
  }

  std::vector<std::string> wrong;

 private:
  static constexpr size_t kRows = 2 * kLine;

  void expect(const char* name, bool right) {
    if (!right && std::ranges::find(wrong, name) == wrong.end()) wrong.emplace_back(name);
  }
  void expect_close(const char* name, double got, double wanted) {
    expect(name, std::abs(got - wanted) <= 2e-5 * (1 + std::abs(wanted)));
  }

  // Lane i of `got` must be wanted(i).
  template <class T, class Wanted>
  void lanes(const char* name, xsimd::batch<T> got, Wanted wanted) {
    std::array<T, kLanes> stored;
    store(stored.data(), got);
    for (size_t i = 0; i < kLanes; ++i) {
      if constexpr (std::is_integral_v<T>) {
        expect(name, stored[i] == static_cast<T>(wanted(i)));
      } else {
        expect_close(name, stored[i], wanted(i));
      }
    }
  }

  template <class Wanted>
  void flags(const char* name, Mask got, Wanted wanted) {
    std::uint64_t bits = 0;
    for (size_t i = 0; i < kLanes; ++i) bits |= std::uint64_t{wanted(i)} << i;
    expect(name, got.mask() == bits);
    lanes(name, where(got, Vec(1.0F), Vec(2.0F)), [&](size_t i) { return wanted(i) ? 1 : 2; });
    lanes(name, where(got, IntVec(1), IntVec(2)), [&](size_t i) { return wanted(i) ? 1 : 2; });
    lanes(name, Vec(3.0F) & xsimd::bitwise_cast(got), [&](size_t i) { return wanted(i) ? 3 : 0; });
  }

  // One generic function serves as both the vector code and the scalar code.
  template <class T, class Operation>
  void both(const char* name, const T* a, const T* b, Operation operation) {
    const auto got = operation(load(a), load(b));
    const auto wanted = [&](size_t i) { return operation(a[i], b[i]); };
    if constexpr (std::is_same_v<decltype(wanted(0)), bool>) {
      flags(name, xsimd::batch_bool_cast<float>(got), wanted);
    } else {
      lanes(name, got, wanted);
    }
  }

  void arithmetic() {
    both("+", x_, y_, std::plus{});
    both("-", x_, y_, std::minus{});
    both("*", x_, y_, std::multiplies{});
    both("/", x_, y_, std::divides{});
    const Vec x = load(x_);
    const Vec y = load(y_);
    const Vec z = load(z_);
    lanes("negation", -x, [&](size_t i) { return -x_[i]; });
    lanes("fma", xsimd::fma(x, y, z), [&](size_t i) { return x_[i] * y_[i] + z_[i]; });
    lanes("fnma", xsimd::fnma(x, y, z), [&](size_t i) { return z_[i] - x_[i] * y_[i]; });
    lanes("min", xsimd::min(x, y), [&](size_t i) { return std::min(x_[i], y_[i]); });
    lanes("max", xsimd::max(x, y), [&](size_t i) { return std::max(x_[i], y_[i]); });
    lanes("abs", xsimd::abs(x), [&](size_t i) { return std::abs(x_[i]); });
    lanes("floor", xsimd::floor(x), [&](size_t i) { return std::floor(x_[i]); });
    expect_close("reduce_add", xsimd::reduce_add(x), std::accumulate(x_, x_ + kLanes, 0.0));
    for (size_t lane = 0; lane < kLanes; ++lane) {
      const Vec peaked = where(first_lanes(lane + 1) & ~first_lanes(lane), Vec(9.0F), x);
      expect("reduce_max", xsimd::reduce_max(peaked) == 9);
    }
  }

  void functions() {
    const Vec x = load(x_);
    const Vec size = xsimd::abs(x);
    const auto sine = [&](size_t i) { return std::sin(x_[i]); };
    const auto cosine = [&](size_t i) { return std::cos(x_[i]); };
    lanes("sin", xsimd::sin(x), sine);
    lanes("cos", xsimd::cos(x), cosine);
    lanes("sincos", xsimd::sincos(x).first, sine);
    lanes("sincos", xsimd::sincos(x).second, cosine);
    lanes("exp", xsimd::exp(x), [&](size_t i) { return std::exp(x_[i]); });
    lanes("expm1", xsimd::expm1(x), [&](size_t i) { return std::expm1(x_[i]); });
    lanes("sqrt", xsimd::sqrt(size), [&](size_t i) { return std::sqrt(std::abs(x_[i])); });
    lanes("fast_tanh", fast_tanh(x), [&](size_t i) { return std::tanh(x_[i]); });
    lanes("exp_of_negative", exp_of_negative(-size),
          [&](size_t i) { return std::exp(-std::abs(x_[i])); });
    lanes("log_of_positive", log_of_positive(size),
          [&](size_t i) { return std::log(std::abs(x_[i])); });
  }

  void masks() {
    both("<", x_, y_, std::less{});
    both("<=", x_, y_, std::less_equal{});
    both(">", x_, y_, std::greater{});
    both(">=", x_, y_, std::greater_equal{});
    both("==", x_, y_, std::equal_to{});
    const Mask a = load(x_) < load(z_);
    const Mask b = load(y_) > Vec(0.0F);
    flags("mask &", a & b, [&](size_t i) { return x_[i] < z_[i] && y_[i] > 0; });
    flags("mask |", a | b, [&](size_t i) { return x_[i] < z_[i] || y_[i] > 0; });
    flags("mask ~", ~a, [&](size_t i) { return x_[i] >= z_[i]; });
    expect("all", xsimd::all(Mask(true)) && !xsimd::all(Mask(false)));
    expect("any", xsimd::any(Mask(true)) && !xsimd::any(Mask(false)));
    expect("none", xsimd::none(Mask(false)));
    for (size_t lane = 0; lane < kLanes; ++lane) {
      flags("first_lanes", first_lanes(lane), [&](size_t i) { return i < lane; });
      const Mask one = first_lanes(lane + 1) & ~first_lanes(lane);
      expect("all", !xsimd::all(~one));
      expect("any", xsimd::any(one));
      expect("none", !xsimd::none(one));
    }
  }

  void integers() {
    std::array<std::int32_t, kTile> small;
    for (size_t i = 0; i < kTile; ++i) small[i] = static_cast<std::int32_t>(words_[i] % 15) - 7;
    const auto shared_operations = [&](const auto* a) {
      both("integer +", a, a + kLine, std::plus{});
      both("integer -", a, a + kLine, std::minus{});
      both("integer &", a, a + kLine, std::bit_and{});
      both("integer |", a, a + kLine, std::bit_or{});
      both("integer ^", a, a + kLine, std::bit_xor{});
      both("<<", a, a, [](auto value, auto) { return value << 23; });
      both(">>", a, a, [](auto value, auto) { return value >> 2; });
    };
    shared_operations(small.data());
    shared_operations(words_.data());
    both("integer >=", small.data(), &small[kLine], std::greater_equal{});
    const IntVec n = load(small.data());
    lanes("to_float", xsimd::to_float(n), [&](size_t i) { return small[i]; });
    lanes("bitwise_cast", xsimd::bitwise_cast<std::int32_t>(load(x_)),
          [&](size_t i) { return std::bit_cast<std::int32_t>(x_[i]); });
    flags("has_bits", has_bits(n, 2), [&](size_t i) { return (small[i] & 2) != 0; });
    std::uint64_t unvisited = 0;
    for (size_t i = 0; i < kTile - 3; ++i) unvisited |= std::uint64_t{(small[i] & 2) != 0} << i;
    for_each_flagged(small.data(), kTile - 3, 2,
                     [&](size_t i) { unvisited ^= std::uint64_t{1} << i; });
    expect("for_each_flagged", unvisited == 0);

    std::array<std::uint32_t, 4 * kLine> kept = words_;
    const BlockStreams before{words_.data(), kLine};
    const BlockStreams after{kept.data(), kLine};
    LaneRandom random = before.get_lanes(0);
    lanes("random streams", random.next(), [&](size_t i) { return before.get(i).next(); });
    after.put_lanes(0, random, has_bits(n, 2));
    for (size_t i = 0; i < kLanes; ++i) {
      Random own = before.get(i);
      if ((small[i] & 2) != 0) own.next();
      expect("random streams", after.get(i).words == own.words);
    }
  }

  void moves() {
    std::array<float, kLanes> some{};
    store_first(some.data(), load(x_), kLanes - 1);
    lanes("store_first", load(some.data()), [&](size_t i) { return i + 1 < kLanes ? x_[i] : 0; });

    constexpr size_t kFeatures = kLanes + 1;
    constexpr size_t kCount = kLanes + 3;
    const Buffer<float> tile(kRows, kTile);
    transpose([&](size_t r) { return x_ + r * kTile; }, kCount, kLanes, tile.data(), kTile);
    for (size_t c = 0; c < kLanes; ++c) {
      for (size_t r = 0; r < 2 * kLanes; ++r) {
        expect("transpose", tile[c * kTile + r] == (r < kCount ? x_[r * kTile + c] : 0));
      }
    }

    std::array<std::uint32_t, kCount> backwards;
    std::iota(backwards.rbegin(), backwards.rend(), 1U);
    const Buffer<float> copy(kRows, kTile);
    for (const Samples samples : {Samples::run(1, kCount), {backwards.data(), 0, kCount, false}}) {
      for (const Table to : {Table{copy.data(), 1, kTile}, Table{copy.data(), kTile, 1}}) {
        const ConstTable from{x_, to.sample_stride, to.feature_stride};
        std::ranges::fill(copy.span(), 0.0F);
        gather(from, kFeatures, samples, tile.data());
        scatter(tile.data(), kFeatures, samples, to);
        for (size_t f = 0; f < kFeatures; ++f) {
          for (size_t s = 0; s < kCount; ++s) {
            expect("gather", tile[f * kTile + s] == from.at(samples[s], f));
            expect("scatter", to.at(samples[s], f) == tile[f * kTile + s]);
          }
        }
      }
    }
  }

  void products() {
    // Between them, these sizes take every shape of block.
    constexpr size_t kColumns = 15 * kLanes;
    constexpr size_t kDepth = 2;
    for (const size_t rows : {size_t{11}, size_t{2}}) {
      size_t vectors = 0;
      const auto check = [&](size_t row, size_t column, Vec sums) {
        ++vectors;
        lanes("multiply", sums, [&](size_t i) {
          return x_[row * kDepth] * z_[column + i] +
                 x_[row * kDepth + 1] * z_[kColumns + column + i];
        });
      };
      const std::function<void(size_t, size_t, Vec)> not_inlined = check;
      multiply({x_, kDepth, 1, z_, kColumns, rows, kColumns, kDepth}, std::cref(not_inlined));
      expect("multiply", vectors * kLanes == rows * kColumns);
    }

    constexpr size_t kLeft = kLanes + 3;
    constexpr size_t kRight = 2;
    std::array<float, kLeft * kRight> dots{};
    add_row_dots(x_, kLeft, z_, kRight, 2 * kLanes, dots.data());
    for (size_t i = 0; i < dots.size(); ++i) {
      const float* left = x_ + i / kRight * kTile;
      expect_close("add_row_dots", dots[i],
                   std::inner_product(left, left + 2 * kLanes, z_ + i % kRight * kTile, 0.0));
    }
  }

  Buffer<float> floats_{kRows, kTile};
  std::array<std::uint32_t, 4 * kLine> words_{};
  float* x_ = floats_.data();
  float* y_ = x_ + kLine + 1;
  float* z_ = y_ + kLine + 1;
};

}  // namespace

std::vector<std::string> wrong_answers() { return KnownAnswers().wrong; }

}  // namespace pgcore
