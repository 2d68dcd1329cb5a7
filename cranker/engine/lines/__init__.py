"""Lines of turns: starting them, giving them to leaders, and judging them."""
