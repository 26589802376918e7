#pragma once

#include <array>
#include <optional>

#include "engine/plan.hpp"
#include "io/stream.hpp"
#include "tensor/view.hpp"

namespace tf::kaldi {

/// What a table holds. No table says so, and an entry alone may not tell: 0 and an empty list look alike.
enum class Content : std::uint8_t {
  arrays,      // matrices, vectors and lists of integers
  integers,    // one number for each key
  reals,       // likewise
  posteriors,  // for each frame, pairs of an id and a weight
};

/// In binary, an int32 or a float32 is a size byte and then its four bytes.
inline constexpr std::size_t kItem = 5;
/// What follows a key in the names of the three tensors of a posterior.
inline constexpr std::array<std::string_view, 3> kPosteriorParts = {"counts", "ids", "weights"};

/// One object of a table, found but not yet decoded.
struct Entry {
  /// How an object is written.
  enum class Layout : std::uint8_t {
    plain,       // binary: FM, DM, FV or DV
    compressed,  // binary: CM, CM2 or CM3
    items,       // binary: numbers that each have a size byte
    brackets,    // text: [ ... ]
    line,        // text: the rest of the line
  };

  std::string key;
  std::string range;  // what a script gave between brackets
  Layout layout = Layout::plain;

  /// The contents that it can be read as, the likeliest of them, and whether that decides for its table.
  unsigned fits = 0;
  Content content = Content::arrays;
  bool decides = false;

  /// For an array of reals. Text spells an empty matrix like an empty vector, so there the table tells.
  std::optional<bool> is_matrix;

  /// Those of a `plain` array.
  DType dtype = nullptr;
  Shape shape;

  /// Its bytes, after any "\0B". A large array of a file is left unread, and then this is empty.
  std::string_view body;
  SpanPtr file;  // null if it came from a pipe
  std::uint64_t offset = 0;
  std::uint64_t size = 0;

  bool binary() const { return layout <= Layout::items; }
  bool can_be(Content other) const { return (fits >> static_cast<unsigned>(other) & 1) != 0; }
};

/// Finds the end of the object that comes next in `input`, fills in `entry`, and moves past it.
/// `known` is what the table holds, if earlier entries have told. Arrays in a file that have more than
/// `most_read` bytes are left unread.
void find_object(Stream& input, std::optional<Content> known, std::size_t most_read, Entry& entry);

/// The entry's tensor, or the three of a posterior. Unless they are `lasting` they may point into its body.
std::vector<View> entry_values(const Entry& entry, bool lasting);

/// Shows, in pieces, the bytes of the object that holds `values`, without any "\0B".
/// They are as `entry_values` gives them: float32, float64 or int32.
void encode_object(const std::vector<View>& values, bool binary, const Visitor& visitor);
/// Adds the same bytes to a plan, in which arrays of floats stay lazy.
void plan_object(const std::vector<View>& values, bool binary, const std::string& name, Plan& plan);

}  // namespace tf::kaldi
