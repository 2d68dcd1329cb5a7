"""The cluster as its clients meet it: JSON-RPC, PubSub and a bundle engine."""
