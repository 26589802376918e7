// Finds where an object of a table ends, and what it may be.

#include "formats/kaldi_entry.hpp"

#include <algorithm>

#include "io/cursor.hpp"
#include "kernels/decimal.hpp"

namespace tf::kaldi {
namespace {

using namespace std::string_view_literals;
using Layout = Entry::Layout;
using enum Content;

constexpr std::size_t kNone = std::string_view::npos;
constexpr std::string_view kBlank = " \t\r";
// As floats, the bits of smaller integers would be denormal, and those of larger ones usual values.
constexpr std::int64_t kSurelyIntegerBelow = 1 << 23;
constexpr std::int64_t kSurelyRealFrom = 1 << 28;

/// How objects start that Kaldi keeps in tables and that are not tensors.
constexpr std::array<std::pair<std::string_view, std::string_view>, 12> kForeign = {{
    {"\xd6\xfd\xb2\x7e", "lattices or FSTs"},
    {"<Nnet3Eg>", "nnet3 training examples (egs)"},
    {"<Nnet3ChainEg>", "chain training examples (egs)"},
    {"<Nnet3DiscriminativeEg>", "discriminative training examples (egs)"},
    {"<NnetExample>", "nnet2 training examples (egs)"},
    {"<DiscriminativeNnetExample>", "nnet2 training examples (egs)"},
    {"<RnnlmExample>", "RNNLM training examples (egs)"},
    {"<Supervision>", "chain supervisions"},
    {"RIFF", "audio"},
    {"FP ", "packed matrices"},
    {"DP ", "packed matrices"},
    {"SM ", "sparse matrices"},
}};

std::string_view first_word(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kBlank), text.size()));
  return text.substr(0, text.find_first_of(kBlank));
}

class ObjectFinder {
 public:
  ObjectFinder(Stream& input, std::optional<Content> known, std::size_t most_read, Entry& entry)
      : input_(input), known_(known), most_read_(most_read), entry_(entry) {}

  void run() {
    const bool binary = input_.at(0) == '\0' && input_.at(1) == 'B';
    if (binary) input_.skip(2);
    entry_.file = input_.file();
    entry_.offset = input_.offset();
    entry_.is_matrix.reset();
    const int first = input_.at(0);
    if (first < 0) input_.fail("an object is due but the data ends; the file may be cut off");
    if (!binary) return text();
    if (first == 4) return items();
    if (first != 8) return binary_array();
    may_be({reals}, true);
    take(Layout::items, 1 + sizeof(double));
  }

 private:
  /// The likeliest comes first.
  void may_be(std::initializer_list<Content> contents, bool decides) {
    entry_.fits = 0;
    for (const Content content : contents) entry_.fits |= 1U << static_cast<unsigned>(content);
    entry_.content = *contents.begin();
    entry_.decides = decides;
  }

  void need(std::uint64_t size) {
    const std::uint64_t left = entry_.file ? entry_.file->size() - input_.offset() : input_.peek(size).size();
    if (size > left)
      input_.fail(size, " bytes are due but only ", left, " are left; the file may be cut off");
  }

  std::string_view ahead(std::uint64_t size) {
    need(size);
    return input_.peek(size).substr(0, size);
  }

  void take(Layout layout, std::uint64_t size) {
    const bool unread = entry_.file && size > most_read_ && layout <= Layout::compressed;
    if (unread) need(size);
    entry_.layout = layout;
    entry_.body = unread ? std::string_view() : ahead(size);
    entry_.size = size;
    input_.skip(size);
  }

  [[noreturn]] void refuse(std::string_view content) {
    input_.fail("this is a table of ", content,
                "; only matrices, vectors, numbers and posteriors can be read");
  }

  [[noreturn]] void refuse_unknown(std::size_t start) {
    const std::string_view found = input_.peek(start + 32).substr(start, 32);
    for (const auto& [mark, content] : kForeign) {
      if (found.starts_with(mark)) refuse(content);
    }
    input_.fail("expected a matrix, a vector, a number or a posterior but found ",
                quote(found.substr(0, found.find('\n'))));
  }

  /// The integer whose size byte is `distance` ahead.
  std::int64_t integer_at(std::size_t distance) {
    const std::string_view item = ahead(distance + kItem).substr(distance);
    if (item[0] != 4) {
      input_.skip(distance);
      input_.fail("expected the size byte of a 32-bit number but found ", quote(item));
    }
    return load<std::int32_t>(&item[1]);
  }

  std::int64_t count_at(std::size_t distance) {
    const std::int64_t count = integer_at(distance);
    if (count < 0) input_.fail("a count is negative (", count, ")");
    return count;
  }

  /// Checks the size bytes of `count` numbers from `start` on, and returns their end.
  std::size_t check_items(std::size_t start, std::int64_t count) {
    const std::string_view bytes = ahead(start + count * kItem);
    unsigned char wrong = 0;
    for (std::size_t at = start; at < bytes.size(); at += kItem)
      wrong |= static_cast<unsigned char>(bytes[at] ^ 4);
    if (wrong == 0) return bytes.size();
    for (std::size_t at = start; at < bytes.size(); at += kItem)
      integer_at(at);  // fails at the first wrong one
    return bytes.size();
  }

  void binary_array() {
    may_be({arrays}, true);
    const std::string_view token = ahead(3);
    const bool is_matrix = token[1] == 'M';
    entry_.is_matrix = is_matrix;
    if (token.starts_with("CM")) return compressed(token[2]);
    if (token != "FM " && token != "DM " && token != "FV " && token != "DV ") refuse_unknown(0);
    entry_.dtype = token[0] == 'D' ? dtypes::float64 : dtypes::float32;
    entry_.shape.assign({count_at(3)});
    if (is_matrix) entry_.shape.push_back(count_at(3 + kItem));
    const std::int64_t count = entry_.shape[0] * (is_matrix ? entry_.shape[1] : 1);
    take(Layout::plain, 3 + entry_.shape.size() * kItem + checked_mul(count, entry_.dtype->size));
  }

  void compressed(char version) {
    if (version != ' ' && version != '2' && version != '3') refuse_unknown(0);
    const std::size_t header = version == ' ' ? 19 : 20;
    const char* end = ahead(header).data() + header;
    const std::int64_t rows = load<std::int32_t>(end - 8);
    const std::int64_t columns = load<std::int32_t>(end - 4);
    if (rows < 0 || columns < 0) input_.fail("the shape ", describe({rows, columns}), " has a negative size");
    // Kaldi writes four bytes more than it reads for an empty matrix.
    const bool padded = rows == 0 && columns == 0 && input_.at(header) == 0;
    const std::int64_t per_column = version == ' ' ? 8 + rows : version == '2' ? 2 * rows : rows;
    take(Layout::compressed, header + columns * per_column + (padded ? 4 : 0));
  }

  void items() {
    if (known_ == posteriors) return posterior();
    // No key starts with a size byte, so one that follows belongs to this object.
    if (known_ != arrays && input_.at(kItem) != 4) return lone_number();
    const std::size_t size = check_items(kItem, count_at(0));
    if (!known_ && goes_on(size)) return posterior();
    if (known_ || !is_all_zeros(size)) {
      may_be({arrays}, true);
    } else {
      may_be({arrays, posteriors}, false);
    }
    take(Layout::items, size);
  }

  bool is_all_zeros(std::size_t size) {
    for (std::size_t at = kItem; at < size; at += kItem) {
      if (integer_at(at) != 0) return false;
    }
    return true;
  }

  /// Whether more numbers follow what would be a whole list of integers.
  bool goes_on(std::size_t size) {
    // Do not wait on a pipe if the place of a posterior's first weight holds what can only be an integer.
    if (!entry_.file && input_.peek(0).size() == size && size > 3 * kItem && integer_at(kItem) != 0) {
      const std::int64_t weight = std::abs(integer_at(3 * kItem));
      if (weight != 0 && weight < kSurelyIntegerBelow) return false;
    }
    return input_.at(size) == 4;
  }

  void lone_number() {
    const std::int64_t magnitude = std::abs(integer_at(0));
    if (magnitude == 0) {
      may_be({arrays, integers, reals, posteriors}, false);
    } else if (magnitude < kSurelyRealFrom) {
      may_be({integers, reals}, magnitude < kSurelyIntegerBelow);
    } else {
      may_be({reals, integers}, true);
    }
    take(Layout::items, kItem);
  }

  void posterior() {
    std::size_t size = kItem;
    for (std::int64_t frames = count_at(0); frames > 0; --frames)
      size = check_items(size + kItem, 2 * count_at(size));
    may_be({posteriors}, true);
    take(Layout::items, size);
  }

  /// How far ahead the first byte from `start` on is that is not blank.
  std::size_t past_blanks(std::size_t start) {
    while (input_.at(start) != '\n' && is_space(input_.at(start))) ++start;
    return start;
  }

  std::size_t line_length() {
    const Limit limit = Limit::named("header");
    const std::size_t length = input_.find('\n', limit.value());
    if (length != kNone) return length;
    limit.check(input_.peek(0).size() + 1, input_.label() + ": a line");
    input_.fail("the data ends in the middle of a line; the file may be cut off");
  }

  void text() {
    const std::size_t start = past_blanks(0);
    const int first = input_.at(start);
    if (first == '[') return brackets(start);
    if (first >= 0 && "+-.0123456789iInN\n"sv.find(static_cast<char>(first)) == kNone) refuse_unknown(start);
    const std::size_t length = line_length();
    const std::string_view line = ahead(length).substr(start);
    const std::string_view word = first_word(line);
    const bool alone = line.find_first_not_of(kBlank, word.size()) == kNone;
    if (word.empty()) {
      if (!known_ && arc_follows(length + 1)) refuse(kForeign[0].second);
      may_be({arrays, posteriors}, false);
    } else if (parse_number<std::int64_t>(word)) {
      alone ? may_be({integers, reals, arrays}, false) : may_be({arrays}, true);
    } else {
      if (!alone || !parse_number<double>(word)) refuse_unknown(start);
      may_be({reals}, true);
    }
    take(Layout::line, length + 1);
  }

  /// A lattice's key stands alone, and each line after it has a state's number and a tab.
  bool arc_follows(std::size_t start) {
    std::size_t end = start;
    while (input_.at(end) >= '0' && input_.at(end) <= '9') ++end;
    return end > start && input_.at(end) == '\t';
  }

  void brackets(std::size_t start) {
    const int first = input_.at(past_blanks(start + 1));
    if (first != ']') entry_.is_matrix = first == '\n';
    may_be({arrays}, entry_.is_matrix.has_value());
    const std::size_t end = input_.find(']', entry_.file ? kWindow : kNone);
    if (end == kNone) return long_brackets();
    if (known_ != arrays && ahead(end).find('\n') == kNone) {
      if (known_ == posteriors || input_.at(past_blanks(end + 1)) == '[') {
        may_be({posteriors}, true);
        return take(Layout::brackets, line_length() + 1);
      }
      // One frame of a posterior looks like a vector, but Kaldi spaces the two differently.
      if (start == 0 && is_frame(ahead(end).substr(1))) {
        input_.at(end + 1) == ' ' ? may_be({posteriors, arrays}, false) : may_be({arrays, posteriors}, false);
      }
    }
    take(Layout::brackets, end + 1);
  }

  static bool is_frame(std::string_view text) {
    for (bool at_id = true;; at_id = !at_id) {
      const std::string_view word = first_word(text);
      if (word.empty()) return at_id;
      if (at_id && !parse_number<std::int64_t>(word)) return false;
      text.remove_prefix(word.end() - text.begin());
    }
  }

  /// Passes over an array without keeping it in memory.
  void long_brackets() {
    std::size_t end = kNone;
    while (end == kNone) {
      input_.skip(std::min(input_.peek(0).size(), kWindow));
      if (!entry_.file || input_.at(0) < 0) {
        fail_input(input_.label(), ", offset ", entry_.offset,
                   ": the numbers that start here have no closing ']'; the file may be cut off");
      }
      end = input_.find(']', kWindow);
    }
    input_.skip(end + 1);
    entry_.layout = Layout::brackets;
    entry_.body = {};
    entry_.size = input_.offset() - entry_.offset;
  }

  Stream& input_;
  std::optional<Content> known_;
  std::size_t most_read_;
  Entry& entry_;
};

}  // namespace

void find_object(Stream& input, std::optional<Content> known, std::size_t most_read, Entry& entry) {
  ObjectFinder(input, known, most_read, entry).run();
}

}  // namespace tf::kaldi
