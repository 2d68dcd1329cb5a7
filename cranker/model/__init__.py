"""The frozen events, actions and records that the parts exchange."""
