#include "tensor/text.hpp"

#include <algorithm>
#include <atomic>

#include "base/buffer.hpp"
#include "base/parallel.hpp"
#include "kernels/decimal.hpp"
#include "tensor/element_span.hpp"

namespace tf {
namespace {

// The index has the number of words before each block, so any element is at most a block away.
constexpr std::size_t kBlock = 32 * KiB;
constexpr std::size_t kLongestNumber = 2 * KiB;

/// A text from some offset on. JSON escapes are blanked out in place, so offsets stay true.
struct Text {
  SpanPtr span;
  std::uint64_t start;
  bool json_string;

  std::uint64_t size() const { return span->size() - start; }

  /// Shows [offset, offset + size), and tells whether it begins in the middle of a word.
  void visit(std::uint64_t offset, std::size_t size,
             const std::function<void(std::string_view, bool)>& visitor) const {
    const std::size_t lead = std::min<std::uint64_t>(offset, 2);
    const auto show = [&](Bytes bytes) {
      const std::string_view text = as_text(bytes);
      visitor(text.substr(lead), lead > 0 && !is_separator(text[lead - 1]));
    };
    if (!json_string) return span->visit(start + offset - lead, size + lead, show);
    const Scratch copy(size + lead);
    span->read(start + offset - lead, copy.bytes());
    char* end = copy.chars() + size + lead;
    for (char* at = std::find(copy.chars(), end, '\\'); at != end; at = std::find(at, end, '\\')) {
      *at++ = ' ';
      if (at != end) *at = *at == 'n' ? '\n' : *at == 'r' || *at == 't' ? ' ' : '?';
    }
    show(copy.bytes());
  }
};

/// Checks rows against each other. The first is only measured: it may have begun in an earlier chunk.
struct Rows {
  bool any_ended = false;
  std::uint64_t first_end = 0;
  std::uint64_t last_end = 0;
  std::uint64_t count = 0;
  std::uint64_t length = 0;
  bool ragged = false;

  void add(std::uint64_t rows, std::uint64_t row_length) {
    if (rows == 0 || row_length == 0) return;
    ragged = ragged || (count != 0 && row_length != length);
    length = row_length;
    count += rows;
  }
  void end_at(std::uint64_t words) {
    if (any_ended) add(1, words - last_end);
    if (!any_ended) first_end = words;
    any_ended = true;
    last_end = words;
  }
  void append(const Rows& later, std::uint64_t words_before) {
    if (!later.any_ended) return;
    end_at(words_before + later.first_end);
    add(later.count, later.length);
    ragged = ragged || later.ragged;
    last_end = words_before + later.last_end;
  }
};

struct Chunk {
  std::vector<std::uint64_t> words_through_block;
  Rows rows;
  std::size_t length = 0;
  bool terminated = false;
};

Chunk scan_chunk(const Text& source, std::uint64_t offset, std::size_t size, char terminator) {
  Chunk chunk;
  source.visit(offset, std::min<std::uint64_t>(size, source.size() - offset),
               [&](std::string_view text, bool in_word) {
                 TextScan state = {.in_word = in_word, .row_ends = {}};
                 while (chunk.length < text.size() && !chunk.terminated) {
                   const std::string_view block = text.substr(chunk.length, kBlock);
                   const std::size_t length = kernels().scan(block, terminator, state);
                   for (const std::uint64_t words : state.row_ends) chunk.rows.end_at(words);
                   state.row_ends.clear();
                   chunk.words_through_block.push_back(state.words);
                   chunk.length += length;
                   chunk.terminated = length < block.size();
                 }
               });
  return chunk;
}

struct TextIndex {
  std::vector<std::uint64_t> words_before_block = {0};
  Rows rows = {.any_ended = true};
  std::uint64_t length = 0;
  bool terminated = false;

  /// Scans up to `count` more chunks at once, and keeps those up to the terminator.
  void extend(const Text& text, std::size_t count, std::size_t chunk_size, char terminator) {
    std::vector<Chunk> chunks(
        std::min<std::uint64_t>(count, ceil_div<std::uint64_t>(text.size() - length, chunk_size)));
    std::atomic<std::size_t> last = chunks.size();
    parallel_for(chunks.size(), [&](std::size_t i) {
      if (i > last) return;
      chunks[i] = scan_chunk(text, length + i * chunk_size, chunk_size, terminator);
      if (chunks[i].terminated && i < last) last = i;
    });
    for (std::size_t i = 0; i < chunks.size() && !terminated; ++i) {
      const std::uint64_t before = words_before_block.back();
      for (const std::uint64_t words : chunks[i].words_through_block)
        words_before_block.push_back(before + words);
      rows.append(chunks[i].rows, before);
      length += chunks[i].length;
      terminated = chunks[i].terminated;
    }
  }
};

class TextSpan final : public ElementSpan {
 public:
  TextSpan(Text text, TextIndex index, DType dtype)
      : ElementSpan(text.span->label(), static_cast<std::int64_t>(index.words_before_block.back()),
                    dtype->size),
        text_(std::move(text)),
        index_(std::move(index)),
        dtype_(dtype),
        parse_(dtype == dtypes::float32   ? kernels().parse
               : dtype == dtypes::float64 ? portable::parse<double>
                                          : portable::parse<std::int64_t>) {}

  SpanPtr with_dtype(DType dtype) const { return std::make_shared<TextSpan>(text_, index_, dtype); }

 private:
  void compute(std::int64_t first, std::int64_t count, std::byte* to) const override {
    const auto& before = index_.words_before_block;
    const auto block_of = [&](std::uint64_t word) {
      return std::ranges::upper_bound(before, word) - before.begin() - 1;
    };
    for (std::uint64_t word = first, end = first + count; word < end;) {
      const std::size_t block = block_of(word);
      const std::size_t stop = std::min<std::size_t>(block_of(end - 1) + 1, block + kWindow / kBlock);
      const std::uint64_t taken = std::min(end, before[stop]) - word;
      parse_span(block * kBlock, std::min<std::uint64_t>(stop * kBlock + kLongestNumber, index_.length),
                 word - before[block], taken, to);
      word += taken;
      to += taken * dtype_->size;
    }
  }

  void parse_span(std::uint64_t begin, std::uint64_t end, std::uint64_t skipped, std::size_t count,
                  std::byte* to) const {
    text_.visit(begin, end - begin, [&](std::string_view text, bool in_word) {
      const std::size_t start = find_word(text, in_word, skipped);
      const Parsed parsed = parse_(text.substr(start), to, count);
      const bool cut_short = start + parsed.length == text.size() && end < index_.length;
      if (parsed.count == count && !cut_short) return;
      std::string_view word = text.substr(start + parsed.length);
      word = word.substr(0, std::ranges::find_if(word, is_separator) - word.begin());
      Cursor place(text_.span, text_.start + begin + start + parsed.length);
      place.set_text(true);
      if (cut_short) place.fail("a number is longer than ", kLongestNumber, " characters");
      place.fail(quote(word), " is not a number that ", dtype_->name, " can hold");
    });
  }

  static std::size_t find_word(std::string_view text, bool in_word, std::uint64_t number) {
    constexpr std::size_t kStride = 512;
    TextScan state = {.in_word = in_word, .row_ends = {}};
    std::size_t at = 0;
    // A stride has at most half as many words as bytes, so it cannot pass the one we want.
    for (; at + kStride <= text.size() && state.words + kStride / 2 <= number; at += kStride) {
      // 0xFF is in no number; if it does stop the scan, the byte loop takes over from there.
      if (const std::size_t length = kernels().scan(text.substr(at, kStride), '\xFF', state);
          length < kStride) {
        at += length;
        break;
      }
    }
    for (; at < text.size(); ++at) {
      const bool inside = !is_separator(text[at]);
      if (inside && !state.in_word && state.words++ == number) break;
      state.in_word = inside;
    }
    return at;
  }

  Text text_;
  TextIndex index_;
  DType dtype_;
  decltype(Kernels::parse) parse_;
};

}  // namespace

TextArray read_text_array(Cursor& cursor, char terminator, DType dtype, bool json_string) {
  const Text text = {cursor.source(), cursor.offset(), json_string};
  TextIndex index;
  // Most arrays are short: look at one block, then a few, before starting any threads.
  for (int round = 0; !index.terminated; ++round) {
    if (index.length == text.size()) {
      cursor.fail("the numbers that start here have no closing ", quote({&terminator, 1}),
                  "; the file may be cut off");
    }
    index.extend(text, round < 2 ? 1 : 256,
                 round == 0   ? kBlock
                 : round == 1 ? 7 * kBlock
                              : 2 * MiB,
                 terminator);
  }
  cursor.skip(index.length + 1);
  const std::uint64_t count = index.words_before_block.back();
  index.rows.end_at(count);
  const Rows rows = index.rows;
  return {.values = {std::make_shared<TextSpan>(text, std::move(index), dtype),
                     dtype,
                     {static_cast<std::int64_t>(count)}},
          .rows = static_cast<std::int64_t>(rows.count),
          .ragged = rows.ragged};
}

View reparse_as_doubles(const View& tensor) {
  const auto* text = dynamic_cast<const TextSpan*>(tensor.source().get());
  if (text == nullptr || tensor.dtype() != dtypes::float32 || !tensor.steps().empty()) return tensor;
  Shape strides = tensor.strides();
  for (std::int64_t& stride : strides) stride *= 2;
  return {text->with_dtype(dtypes::float64), dtypes::float64, tensor.shape(), strides, 2 * tensor.offset()};
}

}  // namespace tf
