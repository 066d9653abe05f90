# Builds the module NAME.py of the current folder with its Resources and the Python packages that follow the name.
# Slicer silently leaves out any file that is not listed, so the list is made from the folders.
function(epc3ddiff_add_module name)
  list(TRANSFORM ARGN APPEND "/*" OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" Resources/* ${patterns})
  set(scripts ${files})
  set(resources ${files})
  list(FILTER scripts INCLUDE REGEX "\\.py$")
  list(FILTER resources EXCLUDE REGEX "\\.py$|__pycache__|/\\.")
  slicerMacroBuildScriptedModule(NAME ${name} SCRIPTS ${name}.py ${scripts} RESOURCES ${resources} WITH_GENERIC_TESTS)
  if(BUILD_TESTING)
    slicer_add_python_unittest(SCRIPT ${name}.py)
  endif()
endfunction()
