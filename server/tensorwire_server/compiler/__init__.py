"""From primitives to a plan: `prepare` > `fuse` > `recipe` > `placement` make a `schedule`; then `lower` > `plan`."""
