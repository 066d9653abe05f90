# Each Slicer looks only in its own folders, so one archive can hold them all.
set(SLICER_RELEASES 5.10 5.12)

# Slicer for macOS unpacks only from a folder that is named after its revision.
set(SLICER_MACOS_REVISION "" CACHE STRING "For a macOS archive: slicer.app.revision of the Slicer that will install it")
set(extension_root "")
if(SLICER_MACOS_REVISION)
  set(extension_root "Slicer.app/Contents/Extensions-${SLICER_MACOS_REVISION}/${PROJECT_NAME}/")
endif()

function(slicerMacroBuildScriptedModule)
  cmake_parse_arguments(MODULE "WITH_GENERIC_TESTS" "NAME" "SCRIPTS;RESOURCES" ${ARGN})
  foreach(release IN LISTS SLICER_RELEASES)
    foreach(file IN LISTS MODULE_SCRIPTS MODULE_RESOURCES)
      get_filename_component(folder "${file}" DIRECTORY)
      install(FILES "${file}" DESTINATION "${extension_root}lib/Slicer-${release}/qt-scripted-modules/${folder}")
    endforeach()
  endforeach()
endfunction()
