cmake_minimum_required(VERSION 3.16)
project(first CXX)

find_package(Wick 0.1 REQUIRED)
add_executable(first first.cpp)
target_link_libraries(first PRIVATE Wick::wick)
