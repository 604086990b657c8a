burnish_module(runs PUBLIC burnish_train burnish_rewards)
