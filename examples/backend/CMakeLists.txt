cmake_minimum_required(VERSION 3.25)
project(tiny CXX)

find_package(qmill 0.2 REQUIRED COMPONENTS ir backends)

qmill_add_plugin(tiny SOURCES tiny.cc USES qmill::ir qmill::backends)
