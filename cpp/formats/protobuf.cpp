#include "formats/protobuf.hpp"

#include <algorithm>

#include "base/parallel.hpp"
#include "tensor/element_span.hpp"

namespace tf::protobuf {
namespace {

enum Wire : std::uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

constexpr std::uint64_t kLargestNumber = (1U << 29) - 1;
constexpr std::uint64_t kBlock = 32 * KiB;
constexpr const char* kEndless = "a protobuf integer is longer than ten bytes";

bool ends_varint(std::byte byte) { return byte < std::byte{0x80}; }

void visit_block(const Span& span, std::size_t block, const Visitor& visitor) {
  span.visit(block * kBlock, std::min(kBlock, span.size() - block * kBlock), visitor);
}

class VarintSpan final : public ElementSpan {
 public:
  /// `ended[b]` varints end before block b.
  VarintSpan(SpanPtr varints, std::vector<std::int64_t> ended, std::int64_t item_size)
      : ElementSpan(varints->label(), ended.back(), item_size),
        varints_(std::move(varints)),
        ended_(std::move(ended)),
        item_size_(item_size) {}

  void find_checksums(std::vector<const CrcSpan*>& found) const override { varints_->find_checksums(found); }

 private:
  void compute(std::int64_t first, std::int64_t count, std::byte* to) const override {
    // A block may begin inside a varint, so decoding starts with the block in which the one before ends.
    std::size_t block = first == 0 ? 0 : std::ranges::lower_bound(ended_, first) - ended_.begin() - 1;
    std::int64_t index = ended_[block] - first;
    std::uint64_t value = 0;
    int shift = 0;
    for (; index < count && block + 1 < ended_.size(); ++block) {
      visit_block(*varints_, block, [&](Bytes bytes) {
        for (const std::byte byte : bytes) {
          if (shift >= 64) fail_input(label(), ": ", kEndless);
          value |= (std::to_integer<std::uint64_t>(byte) & 0x7F) << shift;
          shift += 7;
          if (!ends_varint(byte)) continue;
          if (index >= 0) std::memcpy(to + index * item_size_, &value, item_size_);
          if (++index == count) return;
          value = shift = 0;
        }
      });
    }
  }

  SpanPtr varints_;
  std::vector<std::int64_t> ended_;
  std::int64_t item_size_;
};

}  // namespace

std::uint64_t read_varint(Cursor& cursor) {
  std::uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const auto byte = cursor.read<std::uint8_t>();
    value |= std::uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return value;
  }
  cursor.fail(kEndless);
}

SpanPtr decode_varints(SpanPtr varints, std::int64_t item_size) {
  if (item_size < 1 || item_size > 8) fail_input("varints cannot hold items of ", item_size, " bytes");
  std::vector<std::int64_t> ended(ceil_div(varints->size(), kBlock) + 1);
  parallel_for(ended.size() - 1, [&](std::size_t block) {
    visit_block(*varints, block, [&](Bytes bytes) {
      ended[block + 1] = std::ranges::count_if(bytes, ends_varint);
      if (block + 2 == ended.size() && !ends_varint(bytes.back()))
        fail_input(varints->label(), ": a list of protobuf integers ends in the middle of one");
    });
  });
  for (std::size_t block = 1; block < ended.size(); ++block) ended[block] += ended[block - 1];
  return std::make_shared<VarintSpan>(std::move(varints), std::move(ended), item_size);
}

Message::Message(const SpanPtr& span) : cursor_(std::make_shared<Cursor>(span)) { parse(0, span->size()); }

void Message::parse(std::uint64_t begin, std::uint64_t end) {
  for (cursor_->seek(begin); cursor_->offset() < end;) {
    fields_.push_back(parse_field(end));
    if (fields_.size() % 4096 == 0) Limit::named("objects").check(fields_.size(), cursor_->source()->label());
  }
}

Message::Field Message::parse_field(std::uint64_t end) {
  Cursor& in = *cursor_;
  const std::uint64_t tag = read_varint(in);
  const std::uint64_t number = tag >> 3, wire = tag & 7;
  if (number == 0 || number > kLargestNumber)
    in.fail("it is damaged: no protobuf field has the number ", number);
  const std::uint64_t length = wire == kDelimited ? read_varint(in) : 0;
  const std::uint64_t begin = in.offset();
  std::uint64_t value = 0;
  switch (wire) {
    case kVarint:
      value = read_varint(in);
      break;
    case kFixed32:
      value = in.read<std::uint32_t>();
      break;
    case kFixed64:
      value = in.read<std::uint64_t>();
      break;
    case kDelimited:
      in.skip(length);
      break;
    default:
      in.fail("it is damaged: protobuf field ", number, " has the wire type ", wire);
  }
  if (in.offset() > end)
    in.fail("it is damaged: protobuf field ", number, " runs past the end of its message");
  return {static_cast<std::uint32_t>(number), wire == kDelimited, begin, in.offset(), value};
}

std::vector<Message::Field> Message::find(std::uint32_t number, bool delimited) const {
  std::vector<Field> found;
  for (const Field& field : fields_) {
    if (field.number != number) continue;
    if (field.delimited != delimited) {
      cursor_->seek(field.begin);
      cursor_->fail("it is damaged: protobuf field ", number,
                    delimited ? " is a number" : " is not a number");
    }
    found.push_back(field);
  }
  return found;
}

std::string_view Message::payload(const Field& field) const {
  cursor_->seek(field.begin);
  return cursor_->take(field.end - field.begin);
}

bool Message::has(std::uint32_t number) const {
  return std::ranges::find(fields_, number, &Field::number) != fields_.end();
}

std::int64_t Message::integer(std::uint32_t number) const {
  const std::vector<Field> found = find(number, false);
  return found.empty() ? 0 : static_cast<std::int64_t>(found.back().value);
}

std::vector<std::int64_t> Message::integers(std::uint32_t number) const {
  std::vector<std::int64_t> values;
  for (const Field& field : fields_) {
    if (field.number != number) continue;
    if (field.end - field.begin > kBlock)
      Limit::named("objects").check(field.end - field.begin, cursor_->source()->label());
    for (cursor_->seek(field.begin); cursor_->offset() < field.end;)
      values.push_back(static_cast<std::int64_t>(read_varint(*cursor_)));
    if (cursor_->offset() > field.end) cursor_->fail("it is damaged: a protobuf integer runs past its field");
  }
  return values;
}

std::string Message::text(std::uint32_t number) const {
  const std::vector<Field> found = find(number, true);
  return found.empty() ? std::string() : std::string(payload(found.back()));
}

std::vector<std::string> Message::texts(std::uint32_t number) const {
  std::vector<std::string> texts;
  for (const Field& field : find(number, true)) texts.emplace_back(payload(field));
  return texts;
}

Message Message::message(std::uint32_t number) const {
  Message merged(cursor_);
  for (const Field& field : find(number, true)) merged.parse(field.begin, field.end);
  return merged;
}

std::vector<Message> Message::messages(std::uint32_t number) const {
  std::vector<Message> messages;
  for (const Field& field : find(number, true)) {
    messages.push_back(Message(cursor_));
    messages.back().parse(field.begin, field.end);
  }
  return messages;
}

SpanPtr Message::span(std::uint32_t number) const {
  const std::vector<Field> found = find(number, true);
  if (found.empty()) return slice(cursor_->source(), 0, 0);
  return slice(cursor_->source(), found.back().begin, found.back().end - found.back().begin);
}

SpanPtr Message::packed(std::uint32_t number) const {
  const SpanPtr& source = cursor_->source();
  if (std::ranges::count(fields_, number, &Field::number) == 1) {
    const Field& only = *std::ranges::find(fields_, number, &Field::number);
    return slice(source, only.begin, only.end - only.begin);
  }
  const Limit header = Limit::named("header");
  std::string joined;
  for (const Field& field : fields_) {
    if (field.number != number) continue;
    joined += payload(field);
    header.check(joined.size(), source->label());
  }
  return copy_memory(as_bytes(joined), source->label());
}

}  // namespace tf::protobuf
