cmake_minimum_required(VERSION 3.24)
project(run_model LANGUAGES CXX)

find_package(sardonyx REQUIRED)

add_executable(run_model run_model.cc)
target_link_libraries(run_model PRIVATE sardonyx::sardonyx)
