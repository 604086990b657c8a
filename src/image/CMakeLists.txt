burnish_module(image PUBLIC burnish_base PRIVATE burnish_hub JPEG::JPEG PNG::PNG PkgConfig::webp OpenSSL::Crypto)
