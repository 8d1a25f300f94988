braid_folder(storage USES base PRIVATE ${CMAKE_DL_LIBS})
