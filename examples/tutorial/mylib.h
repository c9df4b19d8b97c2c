#pragma once

#include <vector>

long sum(const std::vector<int> &items);
int largest(const std::vector<int> &items);
