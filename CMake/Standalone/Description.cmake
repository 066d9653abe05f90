# "Install from file" recognises an extension by this file.
file(STRINGS "${PROJECT_SOURCE_DIR}/EPC3DDiff/epcdiff/__init__.py" version REGEX "^__version__")
string(REGEX MATCH "[0-9][^\"]*" version "${version}")

file(CONFIGURE OUTPUT "${PROJECT_NAME}.s4ext" CONTENT [[
scm git
scmurl @EXTENSION_HOMEPAGE@.git
scmrevision @version@
depends @EXTENSION_DEPENDS@
homepage @EXTENSION_HOMEPAGE@
contributors @EXTENSION_CONTRIBUTORS@
category @EXTENSION_CATEGORY@
iconurl @EXTENSION_ICONURL@
description @EXTENSION_DESCRIPTION@
screenshoturls @EXTENSION_SCREENSHOTURLS@
enabled 1
]])
foreach(release IN LISTS SLICER_RELEASES)
  install(FILES "${PROJECT_BINARY_DIR}/${PROJECT_NAME}.s4ext" LICENSE DESTINATION "${extension_root}share/Slicer-${release}")
endforeach()
