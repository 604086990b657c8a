find_package(Threads REQUIRED)
burnish_module(cluster PUBLIC burnish_device PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
