burnish_test(commands)
