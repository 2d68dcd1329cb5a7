"""The frozen values that the parts exchange, and the pure rules that several of them need."""
