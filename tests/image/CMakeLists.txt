burnish_test(image)
