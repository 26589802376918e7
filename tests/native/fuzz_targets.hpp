#pragma once

#include "io/span.hpp"

// One function per parser. Each may throw tf::Error; anything else that goes wrong is a bug.
namespace tf::fuzz {

void kaldi(const SpanPtr& input);
void kaldi_table(const SpanPtr& input);
void pickle(const SpanPtr& input);
void torch7(const SpanPtr& input);
void paddle(const SpanPtr& input);
void zip(const SpanPtr& input);
void safetensors(const SpanPtr& input);
void text(const SpanPtr& input);
void escaped(const SpanPtr& input);
void protobuf(const SpanPtr& input);
void msgpack(const SpanPtr& input);
void gguf(const SpanPtr& input);
void codes(const SpanPtr& input);
void tensorflow(const SpanPtr& input);

}  // namespace tf::fuzz
