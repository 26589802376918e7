#pragma once

#include "io/storage.hpp"

// One function per parser. Each may throw tf::Error; anything else that goes wrong is a bug.
namespace tf::fuzz {

void kaldi(const StoragePtr& input);
void pickle(const StoragePtr& input);
void torch7(const StoragePtr& input);
void paddle(const StoragePtr& input);
void zip(const StoragePtr& input);
void text(const StoragePtr& input);
void escaped(const StoragePtr& input);

}  // namespace tf::fuzz
