burnish_module(grammar PUBLIC burnish_text)
