"""What runs inside a worker process, which holds no key."""
