"""Moving the operator's money: sweeps, withdrawals and payouts. The engine has no part in it."""
