#include "formats/safetensors.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <tuple>

#include "base/integer.hpp"
#include "formats/json_scanner.hpp"
#include "io/cursor.hpp"

namespace tf {
namespace {

constexpr std::size_t kLengthSize = 8;
constexpr std::size_t kLargestHeader = 100'000'000;  // that the reference library reads
constexpr std::size_t kAlignment = 64;
constexpr std::string_view kMetadataKey = R"("__metadata__")";
// Two values to a byte. A header's shape counts the values, and ours, like PyTorch's, the bytes.
constexpr std::string_view kPacked = "float4_e2m1fn_x2";

struct Code {
  std::string_view dtype, quoted;
};
constexpr auto kCodes = std::to_array<Code>({
    {"float32", R"("F32")"},
    {"bfloat16", R"("BF16")"},
    {"float16", R"("F16")"},
    {"float64", R"("F64")"},
    {"complex64", R"("C64")"},
    {"int64", R"("I64")"},
    {"int32", R"("I32")"},
    {"int16", R"("I16")"},
    {"int8", R"("I8")"},
    {"uint64", R"("U64")"},
    {"uint32", R"("U32")"},
    {"uint16", R"("U16")"},
    {"uint8", R"("U8")"},
    {"bool", R"("BOOL")"},
    {"float8_e4m3fn", R"("F8_E4M3")"},
    {"float8_e4m3fnuz", R"("F8_E4M3FNUZ")"},
    {"float8_e5m2", R"("F8_E5M2")"},
    {"float8_e5m2fnuz", R"("F8_E5M2FNUZ")"},
    {"float8_e8m0fnu", R"("F8_E8M0")"},
    {kPacked, R"("F4")"},
});

std::string_view unquoted(std::string_view string) { return string.substr(1, string.size() - 2); }

/// Where a tensor's bytes lie, counted from the end of the header.
struct Placement {
  std::int64_t begin, end;
  std::string_view name;
};

struct Entry {
  DType dtype;
  Shape shape;
  Placement place;
};

std::optional<Shape> whole_numbers(std::string_view json) {
  if (!json.starts_with('[')) return {};
  Shape numbers;
  JsonScanner(json).for_each_item(
      [&](std::string_view item) { numbers.push_back(parse_integer<std::int64_t>(item).value_or(-1)); });
  if (std::ranges::any_of(numbers, [](std::int64_t number) { return number < 0; })) return {};
  return numbers;
}

Entry parse_entry(std::string_view name, std::string_view json) {
  std::string_view code;
  std::optional<Shape> shape;
  std::optional<Shape> offsets;
  if (json.starts_with('{')) {
    JsonScanner(json).for_each_member([&](std::string_view key, std::string_view value) {
      if (key == R"("dtype")") code = value;
      if (key == R"("shape")") shape = whole_numbers(value);
      if (key == R"("data_offsets")") offsets = whole_numbers(value);
    });
  }
  if (!code.starts_with('"') || !shape || !offsets || offsets->size() != 2)
    fail_input("tensor '", name, "' needs a dtype, a shape and two data_offsets of whole numbers");
  const auto* known = std::ranges::find(kCodes, code, &Code::quoted);
  if (known == kCodes.end())
    fail_input("tensor '", name, "' has the unsupported dtype ", quote(unquoted(code)));
  if (known->dtype == kPacked) {
    if (shape->empty() || shape->back() % 2 != 0)
      fail_input("tensor '", name, "' is F4, so its last dimension must be even, unlike ", describe(*shape));
    shape->back() /= 2;
  }
  Entry entry = {dtype_named(known->dtype), *std::move(shape), {offsets->front(), offsets->back(), name}};
  const std::int64_t size = element_count(entry.shape) * entry.dtype->size;
  if (entry.place.end - entry.place.begin != size) {
    fail_input("tensor '", name, "' is ", known->dtype, " ", describe(entry.shape), ", which takes ", size,
               " bytes, but it is given ", entry.place.end - entry.place.begin);
  }
  return entry;
}

void check_tiling(std::vector<Placement> places, std::uint64_t start, std::uint64_t file_size) {
  std::ranges::sort(places, {},
                    [](const Placement& at) { return std::tuple(at.begin, at.end, at.name.data()); });
  std::int64_t reached = 0;
  for (const auto& [begin, end, name] : places) {
    if (begin != reached)
      fail_input("tensor '", name, "' starts at ", begin, ", but the one before it ends at ", reached);
    reached = end;
  }
  const std::uint64_t described = start + reached;
  if (described == file_size) return;
  fail_input("the header describes a file of ", described, " bytes, but it has ", file_size, "; ",
             described > file_size ? "it is cut off, so fetch it again" : "it has bytes left over");
}

void append_entry(std::string& header, const NamedView& tensor, std::int64_t begin) {
  const View& view = *tensor.view;
  const auto* code = std::ranges::find(kCodes, view.dtype()->name, &Code::dtype);
  if (code == kCodes.end())
    fail_input("cannot write tensor '", tensor.name, "': safetensors has no ", view.dtype()->name);
  Shape shape = view.shape();
  if (code->dtype == kPacked) {
    if (shape.empty()) shape.push_back(1);
    shape.back() *= 2;
  }
  header += ',';
  append_json_string(header, tensor.name);
  header.append(R"(:{"dtype":)").append(code->quoted).append(R"(,"shape":[)");
  for (std::size_t i = 0; i < shape.size(); ++i) header.append(i > 0 ? "," : "") += std::to_string(shape[i]);
  header.append(R"(],"data_offsets":[)").append(std::to_string(begin)) += ',';
  header.append(std::to_string(begin + view.size())) += "]}";
}

/// Room that is never touched costs nothing, whereas a string that grows exists twice for a moment.
std::size_t generous_size(const Metadata& metadata, const std::vector<NamedView>& tensors) {
  std::size_t size = KiB;
  for (const auto& [key, value] : metadata) size += 2 * (key.size() + value.size());
  for (const NamedView& tensor : tensors) size += tensor.name.size() + 128;
  return size;
}

/// The header with its length in front. Tensors are listed in their own order, and placed widest first.
std::string make_header(const Metadata& metadata, const std::vector<NamedView>& tensors) {
  std::array<std::int64_t, 9> next_offset = {};  // by the size of an element
  for (const NamedView& tensor : tensors) {
    for (std::int64_t narrower = 1; narrower < std::min<std::int64_t>(tensor.view->dtype()->size, 9);
         ++narrower)
      next_offset.at(narrower) = checked_add(next_offset.at(narrower), tensor.view->size());
  }
  std::string header(kLengthSize, '\0');
  header.reserve(generous_size(metadata, tensors));
  header.append("{").append(kMetadataKey).append(":{");
  for (const auto& [key, value] : metadata) {
    if (header.back() != '{') header += ',';
    append_json_string(header, key);
    append_json_string(header += ':', value);
  }
  header += '}';
  for (const NamedView& tensor : tensors) {
    std::int64_t& offset = next_offset.at(std::min<std::int64_t>(tensor.view->dtype()->size, 8));
    append_entry(header, tensor, std::exchange(offset, checked_add(offset, tensor.view->size())));
  }
  header += '}';
  // Padding to a cache line costs nothing, and lets readers use aligned loads.
  header.resize(ceil_div(header.size(), kAlignment) * kAlignment, ' ');
  if (header.size() - kLengthSize > kLargestHeader) {
    fail_input("the header would be ", header.size() - kLengthSize,
               " bytes, more than safetensors allows; use --select or --to torch");
  }
  store<std::uint64_t>(header.data(), header.size() - kLengthSize);
  return header;
}

}  // namespace

SafetensorsHeader::SafetensorsHeader(SpanPtr file) : file_(std::move(file)) {
  Cursor cursor(file_);
  const auto length = cursor.read<std::uint64_t>();
  cursor.skip(length);
  Limit::named("header").check(length, join(file_->label(), ": a header of ", length, " bytes"));
  text_.resize(length);
  file_->read(kLengthSize, std::as_writable_bytes(std::span(text_)));

  JsonScanner scanner(text_);
  bool has_metadata = false;
  scanner.for_each_member([&](std::string_view key, std::string_view value) {
    if (key != kMetadataKey) return tensors_.push_back({key, value});
    if (std::exchange(has_metadata, true)) fail_input("the safetensors header has ", key, " twice");
    metadata_ = value;
  });
  scanner.expect_end();
}

void SafetensorsHeader::for_each_tensor(const std::function<void(View)>& consume) const {
  const std::uint64_t start = kLengthSize + text_.size();
  const SpanPtr data = slice(file_, start, file_->size() - start);
  std::vector<Placement> places;
  places.reserve(count());
  for (const Member& member : tensors_) {
    Entry entry = parse_entry(unquoted(member.name), member.value);
    places.push_back(entry.place);
    if (static_cast<std::uint64_t>(entry.place.end) > data->size()) continue;  // The tiling will say why.
    Shape strides = dense_strides(entry.shape, entry.dtype->size);
    consume(View(data, entry.dtype, std::move(entry.shape), std::move(strides), entry.place.begin));
  }
  check_tiling(std::move(places), start, file_->size());
}

std::vector<std::string_view> safetensors_dtypes() {
  std::vector<std::string_view> names(kCodes.size());
  std::ranges::transform(kCodes, names.begin(), &Code::dtype);
  return names;
}

Plan plan_safetensors(const Metadata& metadata, const std::vector<NamedView>& tensors) {
  // As a tensor, a long header is written piece by piece and never copied.
  const auto header = std::make_shared<std::string>(make_header(metadata, tensors));
  const Exposed memory = {.owner = header, .data = reinterpret_cast<std::byte*>(header->data())};
  Plan plan;
  plan.add_tensor(View(borrow_memory(memory, header->size()), dtypes::uint8, {std::ssize(*header)}), "");
  // Gaps are illegal, so order is the only source of alignment.
  for (const std::int64_t width : {8, 4, 2, 1}) {
    for (const auto& [name, view] : tensors) {
      if (view->dtype()->size == width) plan.add_tensor(*view, std::string(name));
    }
  }
  return plan;
}

}  // namespace tf
