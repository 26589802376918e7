#pragma once

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "io/cursor.hpp"
#include "kernels/decimal.hpp"

namespace tf {

/// How a pickle spells a string.
enum class Spelling : std::uint8_t {
  bytes,
  text,             // UTF-8
  python2,          // raw bytes that may be either
  python2_escaped,  // the same as a quoted literal, in protocol 0
  text_escaped,     // text in protocol 0
};

/// A builder that makes nothing, for a pass that only follows the opcodes.
struct NullBuilder {
  struct Value {};

  static Value none() { return {}; }
  static Value list() { return {}; }
  static Value dict() { return {}; }
  static Value set() { return {}; }
  static Value boolean(bool /*flag*/) { return {}; }
  static Value integer(std::int64_t /*number*/) { return {}; }
  static Value long_integer(std::string_view /*bytes*/) { return {}; }
  static Value decimal_integer(std::string_view /*digits*/) { return {}; }
  static Value real(double /*number*/) { return {}; }
  static Value string(Spelling /*spelling*/, std::string_view /*bytes*/) { return {}; }
  static Value span(Spelling /*spelling*/, const SpanPtr& /*bytes*/) { return {}; }
  static Value tuple(const std::vector<Value>& /*items*/) { return {}; }
  static Value global(Value /*module*/, Value /*name*/) { return {}; }
  static Value call(Value /*callable*/, Value /*arguments*/) { return {}; }
  static Value build(Value /*target*/, Value /*state*/) { return {}; }
  static Value persistent(Value /*id*/) { return {}; }
  static void extend(Value /*target*/, const std::vector<Value>& /*items*/) {}
  static void update(Value /*target*/, const std::vector<Value>& /*keys_and_values*/) {}
  static void discard(const std::vector<Value>& /*values*/) {}
};

/// The first pass. It has to give up on joblib, which puts raw array data between the opcodes.
struct SurveyBuilder : NullBuilder {
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): the machine is a template over its builder
  Value string(Spelling /*spelling*/, std::string_view bytes) {
    met_joblib = met_joblib || bytes.ends_with("joblib.numpy_pickle");
    return {};
  }

  bool met_joblib = false;
};

/// The memo slots that are worth keeping.
struct MemoSlots {
  std::unordered_set<std::uint64_t> recalled;
  std::uint64_t highest = 0;  // of those; most slots of a long pickle come after it
  bool keep_all = false;

  bool keeps(std::uint64_t slot) const { return keep_all || (slot <= highest && recalled.contains(slot)); }
};

/// The pickle machine, protocols 0 to 5. It imports and calls nothing: names, calls and states are only
/// described to a `Builder`, which decides what they mean. Long strings are passed as unread spans.
template <class Builder>
class Unpickler {
  using Value = typename Builder::Value;
  using Values = std::vector<Value>;

 public:
  /// Only the memo slots in `slots` are kept. With `SurveyBuilder`, the machine fills that set instead.
  Unpickler(Cursor& cursor, Builder& builder, MemoSlots& slots)
      : in_(cursor), make_(builder), slots_(slots) {}

  /// Reads one pickle and leaves the cursor after it.
  Value load() {
    const std::string label = in_.source()->label();
    for (std::uint64_t steps = 1;; ++steps) {
      if constexpr (kIsSurvey) {
        if (make_.met_joblib) return {};
      }
      // An object takes several opcodes: one to make it, one to remember it, one to place it.
      objects_.check(steps / 3, label);
      const auto opcode = in_.read<std::uint8_t>();
      if (opcode == '.') return stop();
      if (!push_scalar(opcode) && !push_string(opcode) && !container(opcode) && !object(opcode) &&
          !control(opcode)) {
        in_.seek(in_.offset() - 1);
        in_.fail("the pickle has the unknown or unsupported opcode ", quote(in_.lookahead(1)));
      }
    }
  }

 private:
  static constexpr std::uint64_t kLongestInline = 512;
  static constexpr bool kIsSurvey = std::is_same_v<Builder, SurveyBuilder>;

  struct Entry {
    Value value;
    std::optional<std::uint64_t> memo_slot = {};
  };

  bool push(Value value) {
    stack_.push_back({std::move(value)});
    return true;
  }
  std::size_t floor() const { return marks_.empty() ? 0 : marks_.back(); }
  Entry& top() {
    if (stack_.size() <= floor()) in_.fail("the pickle is damaged: it uses a value that is not there");
    return stack_.back();
  }
  Value pop() {
    Value value = std::move(top().value);
    stack_.pop_back();
    return value;
  }
  Values pop_last(std::size_t count) {
    Values values(count);
    while (count > 0) values[--count] = pop();
    return values;
  }
  Values pop_to_mark() {
    if (marks_.empty()) in_.fail("the pickle is damaged: it closes a group that was never opened");
    Values values = pop_last(stack_.size() - floor());
    marks_.pop_back();
    return values;
  }

  Value stop() {
    Value result = pop();
    marks_.clear();
    make_.discard(pop_last(stack_.size()));
    return result;
  }

  std::string line() {
    std::string text = in_.line();
    if (text.ends_with('\r')) text.pop_back();
    return text;
  }
  std::uint64_t line_number() {
    const auto number = parse_number<std::int64_t>(line());
    if (!number) in_.fail("the pickle is damaged: a memo index is not a number");
    return *number;
  }

  bool push_scalar(unsigned opcode) {
    switch (opcode) {
      case 'N':
        return push(make_.none());
      case 0x88:
        return push(make_.boolean(true));
      case 0x89:
        return push(make_.boolean(false));
      case 'K':
        return push(make_.integer(in_.read<std::uint8_t>()));
      case 'M':
        return push(make_.integer(in_.read<std::uint16_t>()));
      case 'J':
        return push(make_.integer(in_.read<std::int32_t>()));
      case 0x8A:
        return push(make_.long_integer(in_.take(in_.read<std::uint8_t>())));
      case 0x8B:
        return push(make_.long_integer(in_.take(in_.read<std::uint32_t>())));
      case 'G':
        return push(make_.real(std::bit_cast<double>(__builtin_bswap64(in_.read<std::uint64_t>()))));
      case 'F': {
        const auto number = parse_number<double>(line());
        if (!number) in_.fail("the pickle is damaged: a float is not a number");
        return push(make_.real(*number));
      }
      case 'I':
      case 'L': {
        std::string digits = line();
        if (opcode == 'I' && (digits == "00" || digits == "01")) return push(make_.boolean(digits == "01"));
        if (digits.ends_with('L')) digits.pop_back();
        return push(make_.decimal_integer(digits));
      }
      default:
        return false;
    }
  }

  bool push_span(Spelling spelling, std::uint64_t length) {
    return push(length <= kLongestInline ? make_.string(spelling, in_.take(length))
                                         : make_.span(spelling, in_.span(length)));
  }

  bool push_line(Spelling spelling, std::uint64_t quotes) {
    const std::uint64_t start = in_.offset();
    const std::uint64_t length = in_.line_length();
    in_.seek(start + length - std::min<std::uint64_t>(length, 1));
    const std::uint64_t content = length - (in_.peek() == '\r' ? 1 : 0);
    if (content < 2 * quotes) in_.fail("the pickle is damaged: a string has no quotes");
    in_.seek(start + quotes);
    push_span(spelling, content - 2 * quotes);
    in_.seek(start + length + 1);
    return true;
  }

  bool push_string(unsigned opcode) {
    switch (opcode) {
      case 0x8C:
        return push_span(Spelling::text, in_.read<std::uint8_t>());
      case 'X':
        return push_span(Spelling::text, in_.read<std::uint32_t>());
      case 0x8D:
        return push_span(Spelling::text, in_.read<std::uint64_t>());
      case 'C':
        return push_span(Spelling::bytes, in_.read<std::uint8_t>());
      case 'B':
        return push_span(Spelling::bytes, in_.read<std::uint32_t>());
      case 0x8E:
      case 0x96:
        return push_span(Spelling::bytes, in_.read<std::uint64_t>());
      case 'U':
        return push_span(Spelling::python2, in_.read<std::uint8_t>());
      case 'T':
        return push_span(Spelling::python2, in_.read<std::uint32_t>());
      case 'S':
        return push_line(Spelling::python2_escaped, 1);
      case 'V':
        return push_line(Spelling::text_escaped, 0);
      default:
        return false;
    }
  }

  bool extend(const Values& items) {
    make_.extend(top().value, items);
    return true;
  }
  bool update(const Values& keys_and_values) {
    if (keys_and_values.size() % 2 != 0) in_.fail("the pickle is damaged: a key has no value");
    make_.update(top().value, keys_and_values);
    return true;
  }

  bool container(unsigned opcode) {
    switch (opcode) {
      case ')':
        return push(make_.tuple({}));
      case 0x85:
      case 0x86:
      case 0x87:
        return push(make_.tuple(pop_last(opcode - 0x84)));
      case 't':
        return push(make_.tuple(pop_to_mark()));
      case ']':
        return push(make_.list());
      case '}':
        return push(make_.dict());
      case 0x8F:
        return push(make_.set());
      case 'a':
        return extend(pop_last(1));
      case 'e':
      case 0x90:
        return extend(pop_to_mark());
      case 's':
        return update(pop_last(2));
      case 'u':
        return update(pop_to_mark());
      case 'l':
      case 'd':
      case 0x91: {
        const Values items = pop_to_mark();
        push(opcode == 'l' ? make_.list() : opcode == 'd' ? make_.dict() : make_.set());
        return opcode == 'd' ? update(items) : extend(items);
      }
      default:
        return false;
    }
  }

  Value named_global() {
    const Value module = make_.string(Spelling::python2, line());
    return make_.global(module, make_.string(Spelling::python2, line()));
  }

  bool object(unsigned opcode) {
    switch (opcode) {
      case 'c':
        return push(named_global());
      case 0x93: {
        const Values names = pop_last(2);
        return push(make_.global(names[0], names[1]));
      }
      case 'R':
      case 0x81:
      case 0x92: {  // The last has keyword arguments too, which are kept as the object's first state.
        const Values parts = pop_last(opcode == 0x92 ? 3 : 2);
        const Value made = make_.call(parts[0], parts[1]);
        return push(opcode == 0x92 ? make_.build(made, parts[2]) : made);
      }
      case 'i': {
        const Value type = named_global();
        return push(make_.call(type, make_.tuple(pop_to_mark())));
      }
      case 'o': {
        const Values parts = pop_to_mark();
        if (parts.empty()) in_.fail("the pickle is damaged: an instance has no class");
        return push(make_.call(parts[0], make_.tuple({parts.begin() + 1, parts.end()})));
      }
      case 'b': {
        // Its state may turn an object into something else, such as a tensor; the memo must follow.
        const Value state = pop();
        Entry& built = top();
        built.value = make_.build(built.value, state);
        if (built.memo_slot) memo_.insert_or_assign(*built.memo_slot, built.value);
        return true;
      }
      case 'Q':
        return push(make_.persistent(pop()));
      case 'P':
        return push(make_.persistent(make_.string(Spelling::python2, line())));
      default:
        return false;
    }
  }

  bool remember(std::uint64_t slot) {
    ++remembered_;
    if (Entry& entry = top(); !kIsSurvey && slots_.keeps(slot)) {
      entry.memo_slot = slot;
      memo_.insert_or_assign(slot, entry.value);
    }
    return true;
  }
  bool recall(std::uint64_t slot) {
    if constexpr (kIsSurvey) {
      slots_.recalled.insert(slot);
      slots_.highest = std::max(slots_.highest, slot);
      return push({});
    }
    const auto found = memo_.find(slot);
    if (found == memo_.end()) in_.fail("the pickle is damaged: it refers to the missing memo entry ", slot);
    stack_.push_back({found->second, slot});
    return true;
  }

  bool control(unsigned opcode) {
    switch (opcode) {
      case 'q':
        return remember(in_.read<std::uint8_t>());
      case 'r':
        return remember(in_.read<std::uint32_t>());
      case 'p':
        return remember(line_number());
      case 0x94:
        return remember(remembered_);
      case 'h':
        return recall(in_.read<std::uint8_t>());
      case 'j':
        return recall(in_.read<std::uint32_t>());
      case 'g':
        return recall(line_number());
      case '(':
        marks_.push_back(stack_.size());
        return true;
      case '0':
      case '1':
        make_.discard(opcode == '0' && stack_.size() > floor() ? pop_last(1) : pop_to_mark());
        return true;
      case '2':
        return push(top().value);
      case 0x80:
        in_.skip(1);
        return true;
      case 0x95:
        in_.skip(8);
        return true;
      default:
        return false;
    }
  }

  Cursor& in_;
  Builder& make_;
  MemoSlots& slots_;
  std::uint64_t remembered_ = 0;
  std::vector<Entry> stack_;
  std::vector<std::size_t> marks_;
  std::unordered_map<std::uint64_t, Value> memo_;
  Limit objects_ = Limit::named("objects");
};

/// Reads one pickle. Writers remember nearly every value and recall few, so a first pass finds which to keep.
template <class Builder>
typename Builder::Value unpickle(Cursor& cursor, Builder& builder) {
  MemoSlots slots;
  SurveyBuilder survey;
  Cursor ahead = cursor;
  Unpickler(ahead, survey, slots).load();
  slots.keep_all = survey.met_joblib;
  return Unpickler(cursor, builder, slots).load();
}

}  // namespace tf
