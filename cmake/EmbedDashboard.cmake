# cmake -DFOLDER=<the dashboard's files> -DOUTPUT=<a .cpp file> -P EmbedDashboard.cmake
# Makes one page of index.html and the files that it names, so that it needs no further request.

file(READ "${FOLDER}/index.html" page)
foreach(sheet chart ranks experts page)
  file(READ "${FOLDER}/${sheet}.css" text)
  string(REPLACE "<link rel=\"stylesheet\" href=\"${sheet}.css\">" "<style>\n${text}</style>" page "${page}")
endforeach()

# The modules become one, each after those that it imports.
set(script "")
foreach(module dom format api chart metrics ranks experts events controls main)
  file(READ "${FOLDER}/${module}.js" text)
  string(REGEX REPLACE "import {[^}]*} from \"[^\"]*\";\n" "" text "${text}")
  string(APPEND script "${text}")
endforeach()
string(REPLACE " src=\"main.js\">" ">\n${script}" page "${page}")

file(WRITE "${OUTPUT}" "#include \"runtime/monitor/dashboard.h\"\n\n"
           "std::string_view braid::dashboard_page() { return R\"page(${page})page\"; }\n")
