cmake_minimum_required(VERSION 3.25)
project(acme CXX)

find_package(qmill 0.1 REQUIRED COMPONENTS ir)

qmill_add_plugin(acme SOURCES acme.cc USES qmill::ir)
