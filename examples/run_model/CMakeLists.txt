cmake_minimum_required(VERSION 3.25)
project(run_model CXX)

find_package(qmill 0.2 REQUIRED COMPONENTS runtime)
find_package(Threads REQUIRED)

add_executable(run_model run_model.cc)
target_link_libraries(run_model PRIVATE qmill::runtime Threads::Threads)
