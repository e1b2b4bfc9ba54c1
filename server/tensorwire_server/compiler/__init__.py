"""From primitives to a plan: `prepare` > `fuse` > `recipe` > `lower` > `placement` > `plan`."""
