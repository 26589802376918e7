#pragma once

#include <deque>

#include "formats/kaldi_entry.hpp"

namespace tf::kaldi {

/// One line of a script: "key file:offset[range]".
struct ScriptLine {
  std::string_view key;
  std::string_view path;  // empty if the line names no file
  std::uint64_t offset = 0;
  std::string_view range;
};

/// Reads the lines of a script, and passes over blank ones.
class ScriptReader {
 public:
  explicit ScriptReader(Stream& input) : input_(input) {}

  /// The views in it are valid until the next call.
  std::optional<ScriptLine> next();
  /// The file and the number of the last line, for messages.
  std::string place() const { return join(input_.label(), ", line ", line_); }

 private:
  Stream& input_;
  std::uint64_t line_ = 0;
};

/// Gives the entries of an archive or a script one at a time, in the memory of the largest.
class TableReader {
 public:
  struct Options {
    /// For a script: opens a file that it names. Empty for an archive.
    std::function<SpanPtr(std::string_view)> open;
    /// Kaldi's option p: if set, this is told the key and the fault of an entry that cannot be read.
    /// A script then goes on with its next line, and an archive ends.
    std::function<void(const std::string&, const std::string&)> skipped;
    /// Whether the views must outlive the next entry. Their values are then left unread.
    bool lasting = false;
    /// What the table holds, if that is known.
    std::optional<Content> content;
  };
  using Consumer = std::function<void(const Entry&)>;

  TableReader(Stream input, Options options) : input_(std::move(input)), options_(std::move(options)) {}

  TableReader(const TableReader&) = delete;
  TableReader& operator=(const TableReader&) = delete;

  /// Shows the next entry, or returns false at the end. A failure names the entry.
  bool next(const Consumer& consume);
  std::vector<View> values(const Entry& entry) const { return entry_values(entry, options_.lasting); }
  bool is_lasting() const { return options_.lasting; }
  std::optional<Content> content() const { return content_; }
  /// How much of the archive or the script has been read.
  std::uint64_t offset() const { return input_.offset(); }
  /// Whether the last entry was text.
  bool is_text() const { return is_text_; }

 private:
  /// An entry that waits for a later one to tell what the table holds.
  struct Held {
    Entry entry;
    std::string body;
  };

  bool find_entry();
  bool find_in_archive();
  bool find_in_script();
  Content likeliest_content() const;
  bool must_wait() const;
  bool show(Entry& entry, const Consumer& consume);
  void give_up_on(const std::string& key, const std::string& place, const Error& error) const;
  /// Settles what the table holds, once the entry just found leaves no reason to wait.
  void decide_content();

  Stream input_;
  Options options_;
  ScriptReader script_{input_};
  Stream archive_;  // the file that the script's last line named
  std::string archive_path_;
  Entry entry_;
  std::optional<Content> content_ = options_.content;
  std::optional<bool> only_matrices_;  // among the arrays so far that tell
  std::deque<Held> held_;
  std::size_t held_size_ = 0;
  bool ended_ = false;
  bool is_text_ = false;
};

/// Writes an archive, and optionally a script that points into it, through buffers.
class TableWriter {
 public:
  struct Options {
    bool binary = true;
    Visitor archive;
    Visitor script;            // may be empty
    std::string archive_path;  // as the script spells it
    /// If set, it is given "name dtype sizes...\n" for each tensor.
    Visitor log;
  };

  explicit TableWriter(Options options);

  /// `values` are as `encode_object` takes them.
  void add(std::string_view key, const std::vector<View>& values);
  /// Adds the next entry of `reader`, or returns false at its end.
  bool add_next(TableReader& reader);
  void flush();

 private:
  struct Sink {
    Visitor write;
    std::string pending = {};
    std::uint64_t written = 0;

    void flush();
  };

  void begin(std::string_view key);
  void append(Bytes bytes);
  void log(std::string_view name, DType dtype, std::span<const std::int64_t> shape);
  bool add_unchanged(const Entry& entry);

  bool binary_;
  std::string archive_path_;
  Sink archive_, script_, log_;
};

}  // namespace tf::kaldi
