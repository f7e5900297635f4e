cmake_minimum_required(VERSION 3.25)
project(minimal CXX)

find_package(qmill 0.2 REQUIRED COMPONENTS ir)
qmill_add_plugin(minimal SOURCES minimal.cc USES qmill::ir)
