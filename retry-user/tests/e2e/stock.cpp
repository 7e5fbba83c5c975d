// Retries a function that fails twice, and that once throws, which a return probe would turn into a crash.
#include <stdexcept>
#include <unistd.h>

namespace shop {
static int calls;

__attribute__((noipa)) int reserve(long item) {
    if (item == 0) throw std::invalid_argument("no item");
    return ++calls < 3 ? -7 : 0;
}
} // namespace shop

int main() {
    try {
        shop::reserve(0);
    } catch (const std::invalid_argument &) {
    }
    while (shop::reserve(1) < 0) usleep(30000);
}
