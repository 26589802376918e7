// Runs a fuzz target over the files named on the command line, where there is no libFuzzer.

#include <cstdint>
#include <fstream>
#include <iostream>
#include <iterator>
#include <vector>

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);

int main(int count, char** arguments) {
  for (int i = 1; i < count; ++i) {
    std::ifstream file(arguments[i], std::ios::binary);
    if (!file) return 1;
    const std::vector<std::uint8_t> data(std::istreambuf_iterator<char>(file), {});
    LLVMFuzzerTestOneInput(data.data(), data.size());
  }
  std::cout << count - 1 << " inputs\n";
}
