burnish_module(http PUBLIC burnish_base PRIVATE Boost::headers Threads::Threads)
