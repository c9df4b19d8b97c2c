#include "mylib.h"

#include <algorithm>
#include <numeric>

long sum(const std::vector<int> &items) {
    return std::accumulate(items.begin(), items.end(), 0L);
}

int largest(const std::vector<int> &items) {
    return *std::max_element(items.begin(), items.end());
}
