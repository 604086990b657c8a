burnish_module(http PUBLIC burnish_base PRIVATE Boost::headers Threads::Threads)
target_compile_definitions(burnish_http PRIVATE BOOST_ASIO_NO_DEPRECATED)
