# Defines the target pgbarge::pgbarge and, with COMPONENTS sinks, pgbarge::sinks.
include(CMakeFindDependencyMacro)
find_dependency(PkgConfig)

function(_pgbarge_import name module)
  if(TARGET pgbarge::${name})
    return()
  endif()
  get_filename_component(CMAKE_PREFIX_PATH "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../../.." ABSOLUTE)
  pkg_check_modules(_${module} REQUIRED QUIET IMPORTED_TARGET ${module})
  add_library(pgbarge::${name} INTERFACE IMPORTED)
  target_link_libraries(pgbarge::${name} INTERFACE PkgConfig::_${module})
  target_compile_features(pgbarge::${name} INTERFACE cxx_std_20)
endfunction()

_pgbarge_import(pgbarge pgbarge)
if("sinks" IN_LIST pgbarge_FIND_COMPONENTS)
  _pgbarge_import(sinks pgbarge-sinks)
endif()
