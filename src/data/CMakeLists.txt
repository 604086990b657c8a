burnish_module(data PUBLIC burnish_config burnish_device burnish_hub burnish_text PRIVATE PkgConfig::yaml)
burnish_code_digest(data data formats text)
