#include "fuzz_targets.hpp"

#include <cstdlib>
#include <vector>

#include "engine/reduce.hpp"
#include "formats/kaldi.hpp"
#include "formats/paddle.hpp"
#include "formats/pickle.hpp"
#include "formats/torch7.hpp"
#include "formats/zip.hpp"
#include "io/crc_storage.hpp"
#include "io/escaped.hpp"

namespace tf::fuzz {
namespace {

constexpr std::int64_t kMostValues = 1 << 16;

/// Reads what a parser described, since a wrong description shows only then.
void touch(const Tensor& tensor) {
  if (tensor.count() <= kMostValues) stream_values(tensor, [](Bytes bytes) { kernels().crc32(0, bytes); });
}

void touch(const StoragePtr& bytes) {
  touch(Tensor(bytes, dtypes::uint8, {static_cast<std::int64_t>(bytes->size())}));
}

void require(bool condition) {
  if (!condition) std::abort();
}

/// Keeps no values, but reads every string the way the real handler would.
struct DiscardingBuilder : NullBuilder {
  static Value span(Spelling spelling, const StoragePtr& bytes) {
    touch(spelling == Spelling::python2_escaped ? unescape(bytes, Escaping::python_repr) : bytes);
    return {};
  }
  static Value string(Spelling spelling, std::string_view text) {
    return span(spelling, copy_memory(as_bytes(text)));
  }
  static void update(Value /*target*/, const std::vector<Value>& pairs) { require(pairs.size() % 2 == 0); }
};

/// The SIMD kernels must agree with the reference, on what they accept and on what they refuse.
void compare_text_kernels(std::string_view text) {
  const Kernels& fast = kernels();
  const Kernels& reference = portable_kernels();
  TextScan scanned, expected;
  require(fast.scan(text, ']', scanned) == reference.scan(text, ']', expected));
  require(scanned.words == expected.words && scanned.row_ends == expected.row_ends);

  std::vector<std::byte> values(4 * expected.words), expected_values(values.size());
  const Parsed parsed = fast.parse(text, values.data(), expected.words);
  const Parsed reference_parsed = reference.parse(text, expected_values.data(), expected.words);
  require(parsed.count == reference_parsed.count &&
          (parsed.count == expected.words || parsed.length == reference_parsed.length));
  values.resize(4 * parsed.count);
  expected_values.resize(4 * parsed.count);
  require(values == expected_values);
}

}  // namespace

void kaldi(const StoragePtr& input) {
  using Ahead = KaldiReader::Ahead;
  KaldiReader reader{Cursor(input)};
  reader.read_header();
  // The grammar is not native, so the last token chooses how an ambiguous item is read.
  for (std::string token; reader.ahead() != Ahead::end;) {
    const Ahead ahead = reader.ahead();
    const bool is_list = token.ends_with("Offsets>") || token == "<Splice>";
    if (ahead == Ahead::token || ahead == Ahead::word) {
      token = reader.token();
      if (!token.starts_with('<')) reader.read_header();
    } else if (ahead == Ahead::boolean) {
      reader.boolean();
    } else if (is_list) {
      reader.int_vector(token == "<Offsets>" ? 2 : 1);
    } else if (ahead == Ahead::array) {
      touch(reader.array(token == "<KlHmm>" ? dtypes::float64 : dtypes::float32).values);
    } else if (token == "<Triples>") {
      reader.integers(reader.integer() % kMostValues);
    } else if (!token.starts_with('<')) {
      touch(reader.alignment());
    } else {
      reader.real(token == "<Count>");
    }
  }
}

void pickle(const StoragePtr& input) {
  Cursor cursor(input);
  DiscardingBuilder builder;
  while (!cursor.at_end()) unpickle(cursor, builder);
}

void torch7(const StoragePtr& input) {
  for (const torch7::Node& node : torch7::read(input).nodes) {
    if (node.tensor) touch(*node.tensor);
  }
}

void paddle(const StoragePtr& input) {
  for (const PaddleRecord& record : read_paddle_records(input)) touch(record.tensor);
}

void zip(const StoragePtr& input) {
  for (const ZipEntry& entry : read_zip_directory(input)) {
    touch(std::make_shared<CrcStorage>(input, entry.offset, entry.stored_size, entry.crc, entry.name));
  }
}

void text(const StoragePtr& input) {
  input->visit(0, input->size(), [](Bytes bytes) { compare_text_kernels(as_text(bytes)); });
  Cursor cursor(input);
  const bool json = cursor.accept("\"");
  const Tensor values = read_text_array(cursor, json ? '"' : ']', dtypes::float32, json).values;
  touch(values.slice(0, values.count() / 2, values.count() - values.count() / 2));
  touch(values);
}

void escaped(const StoragePtr& input) {
  Cursor cursor(input);
  const auto escaping = static_cast<Escaping>(cursor.read<std::uint8_t>() % 3);
  touch(unescape(cursor.span(cursor.remaining()), escaping));
}

}  // namespace tf::fuzz
