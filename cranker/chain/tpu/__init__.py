"""Leaders' transaction ports: where they are, and QUIC connections to them."""
