"""JSON-RPC over HTTP, to nodes and block engines. `Node` is the way in, and these are its rules.

- `pool`: an endpoint is used only while its genesis hash is the cluster's. That is asked before
  its first call, after it has failed, and after each reply that we sign or book by.
- `health`: it is sick once calls fail in a row or its slot stands still, and is then tried ever
  more rarely. A pause of this process is not held against it.
- `failover`: a read goes to the best endpoint that has room, and to the next if that one fails or
  is silent, until its deadline. A send goes once to all.
- `rates`: refusals lower a rate to what was getting through, and a higher one is tried later.
- `caps`: a refused list of keys is halved until it is taken.
- `vetting`: a reply counts only if it fits what else its endpoint says.
"""
