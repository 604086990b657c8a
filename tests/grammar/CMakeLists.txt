burnish_test(grammar)
