burnish_module(formats PUBLIC burnish_base
  PRIVATE ZLIB::ZLIB PkgConfig::zstd burnish_snappy PkgConfig::uchardet)
