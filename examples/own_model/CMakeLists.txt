cmake_minimum_required(VERSION 3.25)
project(OwnModel LANGUAGES CXX)

find_package(Braid 0.1 REQUIRED)
add_executable(own_model main.cpp)
target_link_libraries(own_model PRIVATE Braid::braid)
