#pragma once

#include <memory>
#include <string>
#include <vector>

#include "io/cursor.hpp"

namespace tf::protobuf {

std::uint64_t read_varint(Cursor& cursor);

/// The integers in a run of varints, each cut to its low `item_size` bytes. They are decoded when read.
SpanPtr decode_varints(SpanPtr varints, std::int64_t item_size);

/// The fields of a protobuf message, by number. No schema is needed, because the caller says what it expects.
/// Payloads are only located: nested messages are parsed, and bytes are read, when they are asked for.
/// As in protobuf, the last of several values counts, and an absent field is zero or empty.
/// A message shares one cursor with those inside it, so together they belong to one thread.
class Message {
 public:
  explicit Message(const SpanPtr& span);

  bool has(std::uint32_t number) const;
  /// The bits of a varint or of a fixed-size field.
  std::int64_t integer(std::uint32_t number) const;
  /// Repeated varints, whether they are packed or not.
  std::vector<std::int64_t> integers(std::uint32_t number) const;
  std::string text(std::uint32_t number) const;
  std::vector<std::string> texts(std::uint32_t number) const;
  Message message(std::uint32_t number) const;
  std::vector<Message> messages(std::uint32_t number) const;
  /// A bytes field, unread.
  SpanPtr span(std::uint32_t number) const;
  /// Repeated numbers in their packed form. It is a span of the source if they are stored in one piece.
  SpanPtr packed(std::uint32_t number) const;

 private:
  struct Field {
    std::uint32_t number;
    bool delimited;
    std::uint64_t begin, end;  // of the payload
    std::uint64_t value;       // if it is not delimited
  };

  explicit Message(std::shared_ptr<Cursor> cursor) : cursor_(std::move(cursor)) {}
  void parse(std::uint64_t begin, std::uint64_t end);
  Field parse_field(std::uint64_t end);
  std::vector<Field> find(std::uint32_t number, bool delimited) const;
  std::string_view payload(const Field& field) const;

  std::shared_ptr<Cursor> cursor_;
  std::vector<Field> fields_;
};

}  // namespace tf::protobuf
