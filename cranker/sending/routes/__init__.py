"""The ways a signed transaction can reach a leader, behind one interface."""
