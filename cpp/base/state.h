// Each stateful part lists its arrays once; checkpoints are made from the list.
#pragma once

#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "base/lane_array.h"

namespace pgcore {

// An array as a file sees it: row-major, with no padding and no lane layout.
template <class T>
struct StateArray {
  std::string name;
  std::vector<size_t> shape;
  std::function<T&(size_t)> element;
};

class StateList {
 public:
  using Entry = std::variant<StateArray<float>, StateArray<double>, StateArray<std::int32_t>,
                             StateArray<std::uint32_t>>;

  template <class T>
  void add(std::string name, std::span<T> values) {
    entries_.emplace_back(StateArray<T>{
        std::move(name), {values.size()}, [values](size_t i) -> T& { return values[i]; }});
  }

  template <class T>
  void add(std::string name, const LaneArray<T>& values) {
    const size_t fields = values.fields();
    entries_.emplace_back(StateArray<T>{
        std::move(name), {values.num_envs(), fields}, [&values, fields](size_t i) -> T& {
          return values.at(i / fields, i % fields);
        }});
  }

  template <class T>
  void add_records(std::string name, const LaneArray<T>& values) {
    const size_t fields = values.fields();
    entries_.emplace_back(StateArray<T>{
        std::move(name), {values.num_envs(), fields}, [&values, fields](size_t i) -> T& {
          return values.record(i / fields)[i % fields];
        }});
  }

  template <class T>
  void add_scalar(std::string name, T& value) {
    add(std::move(name), std::span<T>(&value, 1));
  }

  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }

 private:
  std::vector<Entry> entries_;
};

}  // namespace pgcore
