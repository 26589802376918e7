#pragma once

#include <functional>
#include <string>
#include <vector>

#include "engine/plan.hpp"

namespace tf {

/// The JSON header of a safetensors file. Names and metadata are given as JSON text, still quoted.
class SafetensorsHeader {
 public:
  /// Reads the header and checks that it is a JSON object.
  explicit SafetensorsHeader(SpanPtr file);
  SafetensorsHeader(const SafetensorsHeader&) = delete;
  SafetensorsHeader& operator=(const SafetensorsHeader&) = delete;

  std::string_view metadata() const { return metadata_; }
  std::size_t count() const { return tensors_.size(); }
  std::string_view quoted_name(std::size_t index) const { return tensors_[index].name; }

  /// Gives each tensor in the header's order, and fails unless together they fill the file exactly.
  void for_each_tensor(const std::function<void(View)>& consume) const;

 private:
  struct Member {
    std::string_view name, value;
  };

  SpanPtr file_;
  std::string text_;
  std::string_view metadata_ = "null";
  std::vector<Member> tensors_;
};

struct NamedView {
  std::string_view name;  // UTF-8
  const View* view;
};

/// The dtypes that safetensors can store.
std::vector<std::string_view> safetensors_dtypes();

/// Keys and values, in UTF-8.
using Metadata = std::vector<std::pair<std::string_view, std::string_view>>;

/// Lays out a file of these tensors.
Plan plan_safetensors(const Metadata& metadata, const std::vector<NamedView>& tensors);

}  // namespace tf
