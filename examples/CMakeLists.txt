if(BRAID_ENGINE)
  add_executable(focal_loss focal_loss.cpp)
  target_link_libraries(focal_loss PRIVATE braid_session)
endif()
