"""What planning asks of the node: copies of accounts, and simulations."""
