#include "tensor/small_codes.hpp"

#include "tensor/element_span.hpp"

namespace tf {
namespace {

template <int Bits>
class CodeSpan final : public ElementSpan {
 public:
  CodeSpan(SpanPtr packed, std::int64_t count, std::string table)
      : ElementSpan(packed->label(), count, 1), packed_(std::move(packed)), table_(std::move(table)) {
    if (count < 0 || packed_->size() != ceil_div<std::uint64_t>(count, kPerByte))
      fail_input(label(), ": ", packed_->size(), " bytes do not hold ", count, " values of ", Bits, " bits");
  }

  void find_checksums(std::vector<const CrcSpan*>& found) const override { packed_->find_checksums(found); }

 private:
  static constexpr std::uint64_t kPerByte = 8 / Bits;

  void compute(std::int64_t first, std::int64_t count, std::byte* to) const override {
    const std::uint64_t skipped = first % kPerByte;
    packed_->visit(first / kPerByte, ceil_div(skipped + count, kPerByte), [&](Bytes bytes) {
      const Bytes table = as_bytes(table_);
      for (std::uint64_t i = skipped; i < skipped + count; ++i) {
        const auto codes = std::to_integer<unsigned>(bytes[i / kPerByte]);
        to[i - skipped] = table[(codes >> (Bits * (i % kPerByte))) % (1U << Bits)];
      }
    });
  }

  SpanPtr packed_;
  std::string table_;
};

}  // namespace

SpanPtr widen_codes(SpanPtr packed, std::int64_t count, std::string table) {
  if (table.size() == 4) return std::make_shared<CodeSpan<2>>(std::move(packed), count, std::move(table));
  if (table.size() != 16) fail_usage("a table of codes must have 4 or 16 entries, not ", table.size());
  return std::make_shared<CodeSpan<4>>(std::move(packed), count, std::move(table));
}

}  // namespace tf
