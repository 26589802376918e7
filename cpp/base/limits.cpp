#include "base/limits.hpp"

#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/integer.hpp"

namespace tf {

Limit Limit::named(std::string_view name) {
  if (name == "depth") return {"TENSORFERRY_MAX_DEPTH", "levels of nesting", 100};
  if (name == "objects") return {"TENSORFERRY_MAX_OBJECTS", "objects", 5'000'000};
  if (name == "header") return {"TENSORFERRY_MAX_HEADER", "bytes of header or text", 100'000'000};
  if (name == "expansion") return {"TENSORFERRY_MAX_EXPANSION", "times the compressed size", 200};
  if (name == "growth") return {"TENSORFERRY_MAX_GROWTH", "times the size of the input", 200};
  fail_usage("unknown limit '", name, "'");
}

Limit::Limit(const char* variable, const char* meaning, std::uint64_t fallback)
    : variable_(variable), meaning_(meaning), value_(fallback) {
  const std::string setting = environment(variable);
  if (setting.empty()) return;
  const auto parsed = parse_integer<std::uint64_t>(setting);
  if (!parsed) fail_usage(variable, " must be a whole number, not '", setting, "'");
  value_ = *parsed;
}

void Limit::refuse(std::string_view subject) const {
  throw Error(Error::Kind::limit, join(subject, " exceeds the limit of ", value_, " ", meaning_,
                                       "; if you trust the file, raise ", variable_));
}

}  // namespace tf
