burnish_module(model PUBLIC burnish_device PRIVATE burnish_hub ZLIB::ZLIB)
burnish_code_digest(model image model)
