#include "fuzz_targets.hpp"

#include <cstdlib>
#include <vector>

#include "engine/reduce.hpp"
#include "formats/gguf.hpp"
#include "formats/kaldi.hpp"
#include "formats/kaldi_table.hpp"
#include "formats/msgpack.hpp"
#include "formats/paddle.hpp"
#include "formats/pickle.hpp"
#include "formats/protobuf.hpp"
#include "formats/safetensors.hpp"
#include "formats/tensorflow.hpp"
#include "formats/torch7.hpp"
#include "formats/zip.hpp"
#include "io/crc_span.hpp"
#include "io/escaped.hpp"
#include "tensor/codes.hpp"
#include "tensor/small_codes.hpp"

namespace tf::fuzz {
namespace {

constexpr std::int64_t kMostValues = 1 << 16;

/// Reads what a parser described, since a wrong description shows only then.
void touch(const View& tensor) {
  if (tensor.count() <= kMostValues) stream_values(tensor, [](Bytes bytes) { kernels().crc32(0, bytes); });
}

void touch(const SpanPtr& bytes) {
  touch(View(bytes, dtypes::uint8, {static_cast<std::int64_t>(bytes->size())}));
}

void require(bool condition) {
  if (!condition) std::abort();
}

/// Keeps no values, but reads every string the way the real handler would.
struct DiscardingBuilder : NullBuilder {
  static Value span(Spelling spelling, const SpanPtr& bytes) {
    touch(spelling == Spelling::python2_escaped ? unescape(bytes, Escaping::python_repr) : bytes);
    return {};
  }
  static Value string(Spelling spelling, std::string_view text) {
    return span(spelling, copy_memory(as_bytes(text)));
  }
  static void update(Value /*target*/, const std::vector<Value>& pairs) { require(pairs.size() % 2 == 0); }
};

/// The SIMD kernels must agree with the reference, on what they accept and on what they refuse.
void compare_text_kernels(const Kernels& fast, std::string_view text) {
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

/// There is no schema, so each field's number chooses how it is read.
void walk(const protobuf::Message& message, int depth) {
  message.integers(1);
  message.integer(2);
  message.texts(3);
  touch(message.packed(4));
  touch(protobuf::decode_varints(message.packed(5), 2));
  const SpanPtr codes = message.span(9);
  touch(widen_codes(codes, 2 * static_cast<std::int64_t>(codes->size()), "0123456789abcdef"));
  if (depth == 0) return;
  walk(message.message(7), depth - 1);
  for (const protobuf::Message& inner : message.messages(6)) walk(inner, depth - 1);
}

}  // namespace

void kaldi(const SpanPtr& input) {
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
    } else {
      reader.real(token == "<Count>");
    }
  }
}

void kaldi_table(const SpanPtr& input) {
  using namespace tf::kaldi;
  const auto copy = [&](Stream source, bool is_script, bool binary) {
    TableReader::Options options = {.open = {}, .skipped = [](const auto&, const auto&) {}, .content = {}};
    if (is_script) options.open = [&](std::string_view /*path*/) { return input; };
    TableReader reader(std::move(source), options);
    const Visitor discard = [](Bytes bytes) { kernels().crc32(0, bytes); };
    TableWriter writer({binary, discard, discard, "archive", discard});
    while (writer.add_next(reader)) writer.flush();
  };
  const auto drip = [&, at = std::uint64_t{0}](MutableBytes buffer) mutable {
    const std::size_t count = std::min<std::uint64_t>(7, input->size() - at);
    input->read(std::exchange(at, at + count), buffer.first(count));
    return count;
  };
  copy(Stream(input, 0), true, true);
  copy(Stream(input, 0), false, false);
  copy(Stream(drip, "pipe"), false, true);
  TableReader lazy(Stream(input, 0), {.open = {}, .skipped = {}, .lasting = true, .content = {}});
  while (lazy.next([&](const Entry& entry) { touch(lazy.values(entry).back()); })) {
  }
}

void pickle(const SpanPtr& input) {
  Cursor cursor(input);
  DiscardingBuilder builder;
  while (!cursor.at_end()) unpickle(cursor, builder);
}

void torch7(const SpanPtr& input) {
  for (const torch7::Node& node : torch7::read(input).nodes) {
    if (node.tensor) touch(*node.tensor);
  }
}

void paddle(const SpanPtr& input) {
  for (const PaddleRecord& record : read_paddle_records(input)) touch(record.tensor);
}

void zip(const SpanPtr& input) {
  ZipArchive archive(input);
  for (const ZipEntry& entry : archive.entries()) {
    const auto found = archive.find(entry.name);
    if (!found) std::abort();
    if (const auto record = archive.open(*found)) touch(*record);
  }
}

void safetensors(const SpanPtr& input) {
  SafetensorsHeader(input).for_each_tensor([](const View& tensor) { touch(tensor); });
}

void text(const SpanPtr& input) {
  input->visit(0, input->size(), [](Bytes bytes) {
    for (const Kernels* fast : supported_kernels()) compare_text_kernels(*fast, as_text(bytes));
  });
  Cursor cursor(input);
  const bool json = cursor.accept("\"");
  const View values = read_text_array(cursor, json ? '"' : ']', dtypes::float32, json).values;
  touch(values.slice(0, values.count() / 2, values.count() - values.count() / 2));
  touch(values);
}

void escaped(const SpanPtr& input) {
  Cursor cursor(input);
  const auto escaping = static_cast<Escaping>(cursor.read<std::uint8_t>() % 3);
  touch(unescape(cursor.span(cursor.remaining()), escaping));
}

void protobuf(const SpanPtr& input) { walk(protobuf::Message(input), 8); }

void msgpack(const SpanPtr& input) {
  for (Cursor cursor(input); !cursor.at_end();) {
    const msgpack::Item item = msgpack::read_item(cursor);
    if (const auto* bytes = std::get_if<SpanPtr>(&item)) touch(*bytes);
    if (const auto* extension = std::get_if<msgpack::Extension>(&item)) touch(extension->payload);
  }
}

void gguf(const SpanPtr& input) {
  const gguf::File file = gguf::read(input);
  for (const gguf::Entry& entry : file.metadata) gguf::read_value(entry.value);
  for (const gguf::Tensor& tensor : file.tensors) {
    touch(tensor.type->unpack != nullptr ? ggml::decode(tensor.type->name, tensor.stored) : tensor.stored);
  }
}

/// Eight bytes choose a layout, and the rest are its codes, scales and groups.
void codes(const SpanPtr& input) {
  Cursor cursor(input);
  const auto number = [&cursor](int limit) { return std::int64_t{cursor.read<std::uint8_t>() % limit}; };
  const auto take = [&cursor](DType dtype, const Shape& shape) {
    return View(cursor.span(element_count(shape) * dtype->size), dtype, shape);
  };
  const std::int64_t rows = number(5), columns = number(100), bits = number(9), options = number(16);
  const std::int64_t block_rows = 1 + number(4), block_columns = 1 + number(40);
  const std::int64_t levels = 1 + number(20), start = number(100);
  const Packing packing = {bits, (options & 1) != 0, (options & 2) != 0 ? 0x11111111U : 0};
  const View packed = take(dtype_named("int32"), {ceil_div<std::int64_t>(columns * bits, 32), rows});
  const View scales = take(dtypes::float32, {ceil_div(rows, block_rows), ceil_div(columns, block_columns)});
  Scaling scaling = {take(dtypes::float32, {levels}), scales, block_rows, block_columns, {}, {}};
  if ((options & 4) != 0) scaling.zeros = scales;
  if ((options & 8) != 0) scaling.groups = take(dtype_named("int32"), {columns});
  const View values = scale_codes(unpack_codes(packed.permute({1, 0}), columns, packing), scaling);
  touch(values);
  touch(values.reshape({values.count()}).slice(0, start, values.count() / 2));
}

void tensorflow(const SpanPtr& input) {
  // A fuzzer cannot get past a CRC, so the first byte may also choose what lies behind one.
  Cursor cursor(input);
  if (cursor.accept("S")) return tensorflow::verify_strings(cursor.span(cursor.remaining()), 3, 0, "strings");
  if (cursor.accept("B")) {
    for (const auto& [key, value] : tensorflow::read_entries(tensorflow::unpack_snappy(cursor))) touch(value);
    return;
  }
  for (const auto& [key, value] : tensorflow::read_table(input)) touch(value);
}

}  // namespace tf::fuzz
