burnish_test(cli burnish_fake_hub)
