braid_folder(saving USES core PRIVATE ${CMAKE_DL_LIBS})
