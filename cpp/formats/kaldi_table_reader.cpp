#include <algorithm>

#include "base/integer.hpp"
#include "engine/reduce.hpp"
#include "formats/kaldi_table.hpp"
#include "io/cursor.hpp"

namespace tf::kaldi {
namespace {

constexpr std::size_t kLongestKey = 4 * KiB;
constexpr std::size_t kLongestLine = 64 * KiB;
// The memory that entries may take while they wait to be told what they are.
constexpr std::size_t kMostHeld = 16 * MiB;
constexpr std::array kContentNames = {"matrices or vectors", "single integers", "single real numbers",
                                      "posteriors"};

std::string_view trim(std::string_view text) {
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

void skip_byte_order_mark(Stream& input) {
  if (input.offset() == 0 && input.at(0) == 0xEF && input.at(1) == 0xBB && input.at(2) == 0xBF) input.skip(3);
}

ScriptLine split_line(std::string_view text) {
  ScriptLine line;
  line.key = text.substr(0, std::ranges::find_if(text, is_space) - text.begin());
  line.path = trim(text.substr(line.key.size()));
  if (line.path.ends_with(']') && line.path.find('[') != std::string_view::npos) {
    const std::size_t open = line.path.rfind('[');
    line.range = line.path.substr(open + 1, line.path.size() - open - 2);
    line.path = line.path.substr(0, open);
  }
  const std::size_t colon = line.path.rfind(':');
  if (colon == std::string_view::npos) return line;
  if (const auto offset = parse_integer<std::uint64_t>(line.path.substr(colon + 1))) {
    line.offset = *offset;
    line.path = line.path.substr(0, colon);
  }
  return line;
}

}  // namespace

std::optional<ScriptLine> ScriptReader::next() {
  skip_byte_order_mark(input_);
  while (input_.at(0) >= 0) {
    ++line_;
    const std::size_t length = input_.find('\n', kLongestLine);
    const std::string_view text = input_.peek(0).substr(0, length);
    if (text.size() >= kLongestLine || text.find('\0') != std::string_view::npos) {
      fail_input("expected a key and a file name but found ", quote(text));
    }
    input_.skip(text.size() + (length == std::string_view::npos ? 0 : 1));
    if (!trim(text).empty()) return split_line(trim(text));
  }
  return std::nullopt;
}

bool TableReader::next(const Consumer& consume) {
  while (true) {
    if (content_ && !held_.empty()) {
      Held held = std::move(held_.front());
      held_.pop_front();
      held.entry.body = held.body;
      if (show(held.entry, consume)) return true;
    } else if (!find_entry()) {
      if (held_.empty()) return false;
      content_ = likeliest_content();
    } else {
      if (entry_.is_matrix) only_matrices_ = only_matrices_.value_or(true) && *entry_.is_matrix;
      decide_content();
      if (content_ && held_.empty()) {
        if (show(entry_, consume)) return true;
        continue;
      }
      held_.push_back({entry_, std::string(entry_.body)});
      held_size_ += sizeof(Held) + entry_.key.size() + entry_.size;
    }
  }
}

void TableReader::decide_content() {
  if (content_ || must_wait()) return;
  content_ = entry_.decides || held_.empty() ? entry_.content : likeliest_content();
}

Content TableReader::likeliest_content() const {
  // Entries that could be nearly anything, such as empty ones, suggest arrays.
  const auto telling =
      std::ranges::find_if(held_, [](const Held& held) { return held.entry.content != Content::arrays; });
  const Content content = telling == held_.end() ? Content::arrays : telling->entry.content;
  const bool all_fit =
      std::ranges::all_of(held_, [&](const Held& held) { return held.entry.can_be(content); });
  return all_fit ? content : Content::arrays;
}

bool TableReader::must_wait() const {
  constexpr std::size_t kLongestNumber = 16;
  // Whoever reads from a pipe should not wait for more than the shortest entries, which tell the least.
  const bool is_urgent = !input_.file() && entry_.size > kLongestNumber;
  return !entry_.decides && !is_urgent && (options_.lasting || held_size_ < kMostHeld);
}

bool TableReader::find_entry() {
  while (!ended_) {
    entry_.key.clear();
    try {
      ended_ = !(options_.open ? find_in_script() : find_in_archive());
      return !ended_;
    } catch (const Error& error) {
      ended_ = !options_.open || entry_.key.empty();
      give_up_on(entry_.key, options_.open ? script_.place() + ": " : "", error);
    }
  }
  return false;
}

bool TableReader::find_in_archive() {
  skip_byte_order_mark(input_);
  while (is_space(input_.at(0))) input_.skip(1);
  if (input_.at(0) < 0) return false;
  std::size_t length = 0;
  while (length < kLongestKey && input_.at(length) > ' ') ++length;
  const int after = input_.at(length);
  if (after == 4 && length == 0) input_.fail("the entry that ends here has more numbers than its count says");
  if (after >= 0 && !is_space(after)) input_.fail("expected a key but found ", quote(input_.peek(0)));
  entry_.key = input_.peek(0).substr(0, length);
  input_.skip(length + (after == ' ' || after == '\t' ? 1 : 0));
  find_object(input_, content_, options_.lasting ? 0 : kWindow, entry_);
  return true;
}

bool TableReader::find_in_script() {
  const std::optional<ScriptLine> line = script_.next();
  if (!line) return false;
  entry_.key = line->key;
  entry_.range = line->range;
  if (line->path.empty()) fail_input("it has no file name");
  const bool same_file = line->path == archive_path_;
  const SpanPtr file = same_file ? archive_.file() : options_.open(line->path);
  archive_.seek(file, line->offset);
  if (!same_file) archive_path_ = line->path;
  skip_byte_order_mark(archive_);
  find_object(archive_, content_, options_.lasting ? 0 : kWindow, entry_);
  return true;
}

bool TableReader::show(Entry& entry, const Consumer& consume) {
  try {
    const Content content = content_.value_or(entry.content);
    if (!entry.can_be(content)) {
      fail_input("it would belong in a table of ", kContentNames.at(static_cast<std::size_t>(entry.content)),
                 ", but this one holds ", kContentNames.at(static_cast<std::size_t>(content)),
                 "; the file may be damaged or cut off");
    }
    entry.content = content;
    if (!entry.is_matrix) entry.is_matrix = only_matrices_;
    // Text fails only as it is parsed, and a skipped entry must not be half written.
    if (options_.skipped && !entry.binary()) statistics(values(entry).back());
    consume(entry);
    is_text_ = !entry.binary();
    return true;
  } catch (const Error& error) {
    if (!options_.open) {
      ended_ = true;
      held_.clear();
    }
    give_up_on(entry.key, input_.label() + ": ", error);
    return false;
  }
}

void TableReader::give_up_on(const std::string& key, const std::string& place, const Error& error) const {
  if (error.kind() != Error::Kind::input) throw error;
  if (options_.skipped) return options_.skipped(key, place + error.what());
  fail_input(place, key.empty() ? "" : "entry " + quote(key) + ": ", error.what());
}

}  // namespace tf::kaldi
