# cmake -DFOLDER=<the hardware profiles> -DOUTPUT=<a .cpp file> -P EmbedProfiles.cmake
file(GLOB files "${FOLDER}/*.json")
set(entries "")
foreach(file IN LISTS files)
  cmake_path(GET file STEM name)
  file(READ "${file}" text)
  string(APPEND entries "{\"${name}\", R\"profile(${text})profile\"},\n")
endforeach()
file(WRITE "${OUTPUT}" "#include <map>\n#include <string>\n\nnamespace braid {\n"
           "std::map<std::string, std::string> shipped_profiles() { return {\n${entries}}; }\n}\n")
