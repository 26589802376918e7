#include <charconv>

#include "formats/kaldi_table.hpp"

namespace tf::kaldi {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t kBufferSize = 512 * KiB;

void append_decimal(std::string& text, std::int64_t number) {
  std::array<char, 20> digits;
  text.append(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
}

}  // namespace

void TableWriter::Sink::flush() {
  if (!pending.empty()) write(as_bytes(pending));
  written += pending.size();
  pending.clear();
}

TableWriter::TableWriter(Options options)
    : binary_(options.binary),
      archive_path_(std::move(options.archive_path)),
      archive_{std::move(options.archive)},
      script_{std::move(options.script)},
      log_{std::move(options.log)} {}

void TableWriter::add(std::string_view key, const std::vector<View>& values) {
  bool begun = false;  // Nothing is written for a list or a posterior that cannot be encoded.
  encode_object(values, binary_, [&](Bytes bytes) {
    if (!std::exchange(begun, true)) begin(key);
    append(bytes);
  });
  for (std::size_t i = 0; i < values.size(); ++i) {
    std::string name(key);
    if (values.size() > 1) name.append(".").append(kPosteriorParts.at(i));
    log(name, values[i].dtype(), values[i].shape());
  }
}

bool TableWriter::add_next(TableReader& reader) {
  return reader.next([&](const Entry& entry) {
    if (!add_unchanged(entry)) add(entry.key, reader.values(entry));
  });
}

/// Copies an entry whose bytes are already those that `add` would write.
bool TableWriter::add_unchanged(const Entry& entry) {
  static const DType int32 = dtype_named("int32");
  const bool is_list = entry.layout == Entry::Layout::items && entry.content == Content::arrays;
  if (!binary_ || entry.body.empty() || !entry.range.empty()) return false;
  if (!is_list && entry.layout != Entry::Layout::plain) return false;
  begin(entry.key);
  append(as_bytes(entry.body));
  const auto count = static_cast<std::int64_t>(entry.size / kItem - 1);
  is_list ? log(entry.key, int32, {&count, 1}) : log(entry.key, entry.dtype, entry.shape);
  return true;
}

void TableWriter::begin(std::string_view key) {
  // Between entries, so that a script's line never gets out before what it points to.
  if (script_.pending.size() >= kBufferSize) flush();
  archive_.pending.append(key).append(" ");
  if (script_.write) {
    script_.pending.append(key).append(" ").append(archive_path_).append(":");
    append_decimal(script_.pending, static_cast<std::int64_t>(archive_.written + archive_.pending.size()));
    script_.pending += '\n';
  }
  if (binary_) archive_.pending += "\0B"sv;
}

void TableWriter::append(Bytes bytes) {
  // Whole buffers keep the writes aligned to pages, which the system takes fastest.
  while (archive_.pending.size() + bytes.size() >= kBufferSize) {
    const std::size_t room = kBufferSize - std::min(archive_.pending.size(), kBufferSize);
    archive_.pending += as_text(bytes.first(room));
    archive_.flush();
    bytes = bytes.subspan(room);
  }
  archive_.pending += as_text(bytes);
}

void TableWriter::log(std::string_view name, DType dtype, std::span<const std::int64_t> shape) {
  if (!log_.write) return;
  log_.pending.append(name).append(" ").append(dtype->name);
  for (const std::int64_t size : shape) append_decimal(log_.pending += ' ', size);
  log_.pending += '\n';
  if (log_.pending.size() >= kBufferSize) log_.flush();
}

void TableWriter::flush() {
  archive_.flush();
  script_.flush();
  log_.flush();
}

}  // namespace tf::kaldi
