#include "io/escaped.hpp"

#include <algorithm>

#include "base/buffer.hpp"
#include "base/integer.hpp"
#include "base/parallel.hpp"

namespace tf {
namespace {

constexpr std::size_t kEncodedBlock = 64 * KiB;
constexpr std::size_t kLongestEscape = 10;

struct Position {
  std::uint64_t encoded = 0;
  std::uint64_t decoded = 0;
};

/// One decoded byte and the length of its spelling; a length of 0 means that it is invalid.
struct Decoded {
  unsigned value = 0;
  std::size_t length = 0;
};

Decoded hex_escape(std::string_view text, std::size_t digits) {
  if (text.size() < 2 + digits) return {};
  const auto value = parse_integer<std::uint8_t>(text.substr(2, digits), 16);
  return value ? Decoded{*value, 2 + digits} : Decoded{};
}

Decoded next_in_repr(std::string_view text) {
  if (text[0] != '\\') return {static_cast<unsigned char>(text[0]), 1};
  if (text.size() < 2) return {};
  if (text[1] == 'x') return hex_escape(text, 2);
  const std::size_t simple = std::string_view("nrt\\'\"").find(text[1]);
  return simple == std::string_view::npos ? Decoded{}
                                          : Decoded{static_cast<unsigned>("\n\r\t\\'\""[simple]), 2};
}

Decoded next_in_raw_unicode(std::string_view text) {
  if (text.starts_with("\\u")) return hex_escape(text, 4);
  if (text.starts_with("\\U")) return hex_escape(text, 8);
  return {static_cast<unsigned char>(text[0]), 1};
}

template <Decoded (*next)(std::string_view)>
bool decode_escapes(std::string_view text, std::size_t stop, std::byte* out, Position& at) {
  while (at.encoded < stop) {
    const Decoded byte = next(text.substr(at.encoded));
    if (byte.length == 0) return false;
    out[at.decoded++] = static_cast<std::byte>(byte.value);
    at.encoded += byte.length;
  }
  return true;
}

// Half of all weight bytes take two bytes here, at random, so this loop must not branch on them.
bool decode_utf8(std::string_view text, std::size_t stop, std::byte* out, Position& at) {
  const auto starts_pair = [](unsigned byte) { return (byte & 0xFE) == 0xC2; };
  if (stop > 0 && starts_pair(static_cast<unsigned char>(text[stop - 1])))
    stop = std::min(stop + 1, text.size());
  unsigned previous = 0;
  unsigned invalid = 0;
  std::size_t count = 0;
  for (const unsigned char byte : text.substr(0, stop)) {
    const bool leads = byte >= 0xC0;
    const bool continues = (byte & 0xC0) == 0x80;
    const bool after_lead = previous >= 0xC0;
    invalid |=
        static_cast<unsigned>(continues != after_lead) | static_cast<unsigned>(leads != starts_pair(byte));
    out[count] = static_cast<std::byte>(byte | ((previous & static_cast<unsigned>(after_lead)) << 6));
    count += static_cast<std::size_t>(!leads);
    previous = byte;
  }
  at = {stop, count};
  return invalid == 0 && previous < 0xC0;
}

/// Decodes the block that starts at `offset` into `out`, which has room for kEncodedBlock + kLongestEscape
/// bytes.
Position decode_block(const Span& encoded, Escaping escaping, std::uint64_t offset, std::byte* out) {
  const std::uint64_t left = encoded.size() - offset;
  const std::size_t stop = std::min<std::uint64_t>(kEncodedBlock, left);
  const auto decode = escaping == Escaping::utf8          ? decode_utf8
                      : escaping == Escaping::python_repr ? decode_escapes<next_in_repr>
                                                          : decode_escapes<next_in_raw_unicode>;
  Position used;
  encoded.visit(offset, std::min<std::uint64_t>(kEncodedBlock + kLongestEscape, left), [&](Bytes bytes) {
    if (decode(as_text(bytes), stop, out, used)) return;
    fail_input(encoded.label(), ", offset ", encoded.origin().second + offset,
               ": a pickled string that should spell bytes has an invalid escape or character");
  });
  return used;
}

class EscapedSpan final : public Span {
 public:
  EscapedSpan(SpanPtr encoded, Escaping escaping, std::vector<Position> blocks)
      : Span(encoded->label(), blocks.back().decoded),
        encoded_(std::move(encoded)),
        escaping_(escaping),
        blocks_(std::move(blocks)) {}

  void read(std::uint64_t offset, MutableBytes out) const override {
    const Scratch decoded(kEncodedBlock + kLongestEscape);
    auto block = std::ranges::upper_bound(blocks_, offset, {}, &Position::decoded) - 1;
    for (; !out.empty(); ++block) {
      decode_block(*encoded_, escaping_, block->encoded, decoded.data());
      const std::size_t count = std::min<std::uint64_t>(out.size(), (block + 1)->decoded - offset);
      std::copy_n(decoded.data() + (offset - block->decoded), count, out.data());
      offset += count;
      out = out.subspan(count);
    }
  }
  void find_checksums(std::vector<const CrcSpan*>& found) const override { encoded_->find_checksums(found); }

 private:
  SpanPtr encoded_;
  Escaping escaping_;
  std::vector<Position> blocks_;
};

}  // namespace

SpanPtr unescape(SpanPtr encoded, Escaping escaping) {
  const Scratch discarded(kEncodedBlock + kLongestEscape);
  std::vector<Position> blocks(1);
  while (blocks.back().encoded < encoded->size()) {
    poll_interrupt();
    const Position start = blocks.back();
    const Position used = decode_block(*encoded, escaping, start.encoded, discarded.data());
    blocks.push_back({start.encoded + used.encoded, start.decoded + used.decoded});
  }
  return std::make_shared<EscapedSpan>(std::move(encoded), escaping, std::move(blocks));
}

}  // namespace tf
