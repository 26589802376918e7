#include "formats/zip_writer.hpp"

#include <algorithm>
#include <initializer_list>

#include "io/cursor.hpp"

namespace tf {
namespace {

using namespace std::string_view_literals;
using U16 = std::uint16_t;
using U32 = std::uint32_t;
using U64 = std::uint64_t;

constexpr U16 kVersion = 45;  // the first with zip64
constexpr U16 kUtf8Name = 0x800;
constexpr U16 kFirstDate = 0x21;  // 1980-01-01, so that equal input gives equal bytes
constexpr U64 kOverflow16 = 0xFFFF;
constexpr U64 kOverflow32 = 0xFFFFFFFF;
constexpr U64 kLocalHeaderSize = 30;
constexpr U64 kRecordAlignment = 64;

/// The fields as little-endian bytes, each as wide as its type.
template <class... Fields>
std::string pack(Fields... fields) {
  std::string bytes;
  (bytes.append(as_text(std::as_bytes(std::span(&fields, 1)))), ...);
  return bytes;
}

U16 clamp16(U64 number) { return static_cast<U16>(std::min(number, kOverflow16)); }
U32 clamp32(U64 number) { return static_cast<U32>(std::min(number, kOverflow32)); }

/// The extra field for those of the numbers that 32 bits cannot hold.
std::string zip64_field(std::initializer_list<U64> numbers) {
  std::string large;
  for (const U64 number : numbers) {
    if (number >= kOverflow32) large += pack(number);
  }
  return large.empty() ? large : pack(U16{1}, clamp16(large.size())) + large;
}

}  // namespace

void ZipWriter::add_common_fields(std::string_view opening, const Record& record, std::size_t extra_size) {
  plan_.add_bytes(std::string(opening) + pack(kVersion, kUtf8Name, U16{0}, U16{0}, kFirstDate));
  plan_.add_checksum(record.checksum);
  plan_.add_bytes(
      pack(clamp32(record.size), clamp32(record.size), clamp16(record.name.size()), clamp16(extra_size)));
}

void ZipWriter::add(std::string name, std::string_view data, const View* values, std::string label) {
  if (name.size() > kOverflow16) fail_input("the name ", quote(name), " is too long for a zip archive");
  const U64 size = data.size() + (values != nullptr ? values->size() : 0);
  const Record& record =
      records_.emplace_back(Record{std::move(name), size, plan_.size(), plan_.new_checksum()});

  // As in PyTorch's archives, an extra field called FB pads the header so that the data is aligned.
  std::string extra = zip64_field({size, size});
  const U64 padding =
      -(record.offset + kLocalHeaderSize + record.name.size() + extra.size() + 4) % kRecordAlignment;
  extra.append("FB").append(pack(clamp16(padding))).append(padding, 'Z');
  add_common_fields("PK\3\4", record, extra.size());
  plan_.add_bytes(record.name + extra);

  plan_.cover(record.checksum);
  if (!data.empty()) plan_.add_bytes(data);
  if (values != nullptr) plan_.add_tensor(*values, std::move(label));
  plan_.cover(Plan::kNoChecksum);
}

Plan ZipWriter::finish() {
  const U64 start = plan_.size();
  for (const Record& record : records_) {
    const std::string extra = zip64_field({record.size, record.size, record.offset});
    add_common_fields("PK\1\2\x2d\0"sv, record, extra.size());
    plan_.add_bytes(pack(U16{0}, U16{0}, U16{0}, U32{0}, clamp32(record.offset)) + record.name + extra);
  }
  const U64 end = plan_.size();
  const U64 count = std::exchange(records_, {}).size();
  if (count >= kOverflow16 || end >= kOverflow32) {
    plan_.add_bytes("PK\6\6" + pack(U64{44}, kVersion, kVersion, U64{0}, count, count, end - start, start));
    plan_.add_bytes("PK\6\7" + pack(U32{0}, end, U32{1}));
  }
  plan_.add_bytes("PK\5\6" +
                  pack(U32{0}, clamp16(count), clamp16(count), clamp32(end - start), clamp32(start), U16{0}));
  return std::exchange(plan_, {});
}

}  // namespace tf
