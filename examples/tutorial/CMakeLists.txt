cmake_minimum_required(VERSION 3.16)
project(mylib CXX)
find_package(benchmark REQUIRED)

add_library(mylib SHARED mylib.cc)

add_executable(mylib_bench bench.cc)
target_link_libraries(mylib_bench mylib benchmark::benchmark_main)
